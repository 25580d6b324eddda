"""Telling from their names which scans and masks belong to one case, and what to call each."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from chunkstore.errors import FormatError
from chunkstore.importers.base import listed

_MASK = "masks?|labels?|lbls?|segmentations?|segs?|annotations?|gts?|ground[-_ ]?truths?"
_ROLE = re.compile(rf"(?i)(?<![a-z])(?:{_MASK}|images?|imgs?|imaging|volumes?|scans?|raw)(?![a-z])")
_SPLITS = {"tr": "train", "ts": "test", "va": "val", "val": "val"}
_SPLIT_FOLDER = re.compile(r"(?i)(?:images|labels)(tr|ts|val?)")
_BIDS_FOLDERS = ("anat", "func", "dwi", "fmap", "perf")
_SEPARATORS = "-_. "
_WAY_OUT = "Rename or leave out such files, or pass pair=False to make each file a row of its own."


class CaseFile(NamedTuple):
    """One file of a case, by its place among the paths."""

    place: int
    is_mask: bool


class _Name(NamedTuple):
    """A path without the words that say whether it is a scan or a mask. `word` is the last of those."""

    folders: tuple[str, ...]
    stem: str
    is_mask: bool
    word: str


def cases_of(paths: Sequence[str]) -> dict[str, dict[str, CaseFile]]:
    """By the name of each case, its files by the name of their component. `paths` have no endings."""
    names = _names(paths)
    if all(name.is_mask for name in names):
        names = [name._replace(is_mask=False) for name in names]
    placed = _by_folder(names) or _by_stem(names)
    cases: dict[str, list[int]] = defaultdict(list)
    for place in sorted(range(len(paths)), key=lambda place: names[place].is_mask):
        cases[placed[place][0]].append(place)
    if alone := [paths[places[0]] for places in cases.values() if names[places[0]].is_mask]:
        raise FormatError(f"No scan was found for the masks {listed(alone, 5)}. {_WAY_OUT}")
    for by_word in (False, True):
        components = _components(names, [variant for _, variant in placed], by_word)
        clashes = [places for places in cases.values() if len({components[place] for place in places}) < len(places)]
        if not clashes:
            return {
                case or paths[places[0]]: {components[place]: CaseFile(place, names[place].is_mask) for place in places}
                for case, places in cases.items()
            }
    raise FormatError(
        f"The files {listed((paths[place] for place in clashes[0]), 5)} seem to be of one case, but their names do not "
        f"tell them apart. {_WAY_OUT}"
    )


def _names(paths: Sequence[str]) -> list[_Name]:
    parts = [[_split_named(part) for part in path.split("/")] for path in paths]
    words = [[word.lower() for word in _ROLE.findall("/".join(own))] for own in parts]
    shared = set(words[0]).intersection(*words)  # a word in every path tells none from another
    names = []
    for own, found in zip(parts, words, strict=True):
        *folders, stem = map(_without_roles, own)
        masks = [word for word in found if word not in shared and re.fullmatch(_MASK, word)]
        kept = tuple(folder for folder in folders if folder and folder not in _BIDS_FOLDERS)
        names.append(_Name(kept, stem, bool(masks), (masks or found or ["image"])[-1]))
    return names


def _split_named(part: str) -> str:
    """`imagesTr` is `images train`."""
    match = _SPLIT_FOLDER.fullmatch(part)
    return f"{part[: match.start(1)]} {_SPLITS[match[1].lower()]}" if match else part


def _without_roles(part: str) -> str:
    return re.sub(r"(?<=[-_. ])[-_. ]+|[-_. ]+(?=#)", "", _ROLE.sub("", part)).strip(_SEPARATORS)


def _is_modality(variant: str) -> bool:
    """Such as `t1` or `flair`, and unlike the number or the letter of a case."""
    return not re.search(r"\d\d|^\d+$|^.$", variant)


def _by_folder(names: Sequence[_Name]) -> list[tuple[str, str]] | None:
    """Each file's case and variant, if there is a folder for each case, with files that are named alike in all."""
    placed = []
    for name in names:
        variant = name.stem
        for folder in name.folders:
            variant = re.sub(rf"^{re.escape(folder)}($|[-_. ])", "", variant)
        placed.append(("/".join(name.folders), variant))
    cases = {case for case, _ in placed}
    shared_by = Counter(variant for _, variant in set(placed))
    are_splits = any(re.search(r"(?i)(^|/)(train(ing)?|test(ing)?|val(id|idation)?|)$", case) for case in cases)
    of_scans = {variant for name, (_, variant) in zip(names, placed, strict=True) if not name.is_mask}
    is_alike = 2 * max(shared_by[one] for one in of_scans) > len(cases) > 1 and all(map(_is_modality, of_scans))
    if are_splits or not is_alike:
        return None
    masks = [own for name, own in zip(names, placed, strict=True) if name.is_mask]
    if len({case for case, _ in masks}) == len({variant for _, variant in masks}) == len(masks):
        # Each case has one mask, with a name of its own.
        return [(case, "" if name.is_mask else variant) for name, (case, variant) in zip(names, placed, strict=True)]
    return placed


def _by_stem(names: Sequence[_Name]) -> list[tuple[str, str]]:
    """Each file's case and variant, where names tell cases apart. The name of a case may be followed by a variant."""
    scans, masks = ({_case(name, name.stem) for name in names if name.is_mask == role} for role in (False, True))
    # A variant of a scan, such as the channel in `case_0000`, is one that follows the names of most masks.
    follows = Counter(
        variant for name in names if not name.is_mask for case, variant in _cuts(name) if case in masks and variant
    )
    variants = {one for one, count in follows.items() if 2 * count > len(masks)}
    variants = {one for one in variants if _is_modality(one) or re.fullmatch(r"00\d\d", one)}
    placed = []
    for name in names:
        if name.is_mask:
            found = (cut for cut in _cuts(name) if cut[0] in scans and _is_modality(cut[1]))
        else:
            found = (cut for cut in _cuts(name) if cut[1] in variants or (cut[0] in masks and not cut[1]))
        placed.append(next(found, (_case(name, name.stem), "")))
    by_folder = defaultdict(list)
    for place, name in enumerate(names):
        by_folder[name.folders].append(place)
    for folders, places in by_folder.items():
        is_pair = sorted(names[place].is_mask for place in places) == [False, True]
        if folders and is_pair and placed[places[0]][0] != placed[places[1]][0] and len(by_folder) > 1:
            placed[places[0]] = placed[places[1]] = "/".join(folders), ""
    return placed


def _case(name: _Name, stem: str) -> str:
    return "/".join(filter(None, [*name.folders, stem]))


def _cuts(name: _Name) -> Iterator[tuple[str, str]]:
    """Each way to read a name as a case and a variant, from the longest case down."""
    yield _case(name, name.stem), ""
    for at in reversed(range(len(name.stem))):
        if name.stem[at] in _SEPARATORS:
            yield _case(name, name.stem[:at]), name.stem[at + 1 :]
    if name.stem:
        yield _case(name, ""), name.stem


def _components(names: Sequence[_Name], variants: Sequence[str], by_word: bool) -> list[str]:
    """`image` and `mask`, unless cases have several of either. Then those are named by their variants, or words."""
    variants = [re.sub(r"[-. ]", "_", variant.lower()) for variant in variants]
    counts = Counter(role for role, _ in {(name.is_mask, one) for name, one in zip(names, variants, strict=True)})
    components = []
    for name, variant in zip(names, variants, strict=True):
        role = name.word if by_word else "mask" if name.is_mask else "image"
        if counts[name.is_mask] == 1 or not variant:
            components.append(role)
        else:
            components.append(f"{role}_{variant}" if name.is_mask or by_word or variant.isdigit() else variant)
    return components
