"""The values of a dataset's constants, by name."""

from collections.abc import Iterator, Mapping

from chunkstore.arrays.types import Values
from chunkstore.tables.constants import Constant


class ConstantValues(Mapping[str, Values]):
    """Each array is read when it is asked for, and is the caller's own."""

    def __init__(self, constants: Mapping[str, Constant]) -> None:
        self._constants = constants

    def __getitem__(self, name: str) -> Values:
        if name not in self._constants:
            raise KeyError(f"There is no constant {name!r:.80}. The constants are {list(self._constants)}.")
        return self._constants[name].read()

    def __contains__(self, name: object) -> bool:
        return name in self._constants

    def __iter__(self) -> Iterator[str]:
        return iter(self._constants)

    def __len__(self) -> int:
        return len(self._constants)

    def __repr__(self) -> str:
        return f"<Constants {', '.join(f'{name!r}: {one.shape}' for name, one in self._constants.items())}>"
