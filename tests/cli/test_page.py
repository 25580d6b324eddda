import base64
import io
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

import chunkstore as cs
from chunkstore.api.summary.distributions import Counts, distributions
from chunkstore.api.summary.sampling import spread_rows


def parse(html):
    builder = TreeBuilder()

    class Parser(HTMLParser):
        def handle_starttag(self, name, attributes):
            builder.start(name, dict(attributes))
            if name in ("img", "meta"):
                builder.end(name)

        def handle_endtag(self, name):
            builder.end(name)

        def handle_data(self, text):
            builder.data(text)

    Parser().feed(html.strip())
    return builder.close()


def text_of(element):
    return "".join(element.itertext()).strip()


def cards(root):
    return {text_of(card.find("h4")): card for card in root.iterfind(".//div[@class='cs-card']")}


def bars(card):
    return [(text_of(bar[0]), text_of(bar[2])) for bar in card.iterfind(".//div[@class='cs-bar']")]


def pictures(root):
    encoded = [image.get("src").partition(";base64,")[2] for image in root.iter("img")]
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(text)))) for text in encoded]


def summary_of(tmp_path, columns, **options):
    return parse(cs.from_arrays(tmp_path / "data", columns, **options)._repr_html_())


def test_the_page_has_the_schema_named_thumbnails_balance_and_histograms(run, pets):
    assert run("preview", "pets", "-o", "page.html").status == 0
    root = parse(Path("page.html").read_text())
    assert [text_of(row[0]) for row in root.find(".//tbody")] == list(pets.keys())
    captions = [text_of(caption[0]) for caption in root.iter("figcaption")]
    assert captions == ["cat"] * 9 + ["dog"] * 3
    assert [int(picture.mean()) for picture in pictures(root)] == [100] * 9 + [200] * 3
    assert bars(cards(root)["label"]) == [("cat", "9"), ("dog", "3"), ("eel", "0")]
    assert "1 missing" in text_of(cards(root)["weight"])


def test_a_notebook_shows_the_same_summary_and_a_view_its_own_rows(run, pets):
    run("preview", "pets")
    assert cs.open("pets")._repr_html_() in Path("preview.html").read_text()
    view = parse(pets.take(slice(8, None)).select("label")._repr_html_())
    assert "4 rows, 1 component" in text_of(view)
    assert bars(cards(view)["label"]) == [("cat", "1"), ("dog", "3"), ("eel", "0")]


def test_hostile_text_adds_no_element_and_the_page_needs_no_other_file(run, hostile):
    run("preview", hostile.url)
    html = Path("preview.html").read_text()
    elements = list(parse(html).iter())
    assert not {element.tag for element in elements} & {"b", "i", "script", "link", "a", "iframe"}
    assert not any(name in ("id", "href") or name.startswith("on") for element in elements for name in element.attrib)
    assert all(element.get("src", "data:").startswith("data:") for element in elements)
    assert not re.search(r"url\(|@import|[\x1b\x9b\u202e]", html)
    assert text_of(parse(html).find(".//figcaption")[0]) == r'</style><b id=x>"&amp;[red]:pig:\x1b[2J\x9b\u202e\n'


def test_pictures_come_from_any_layout_and_from_encoded_bytes(tmp_path):
    ramp = np.broadcast_to(np.linspace(-1, 1, 12, dtype=np.float32), (1, 3, 9, 12))
    Image.new("RGB", (400, 200), "red").save(file := io.BytesIO(), "jpeg")
    columns = {"planes": ramp, "encoded": [file.getvalue()], "other": [b"no picture"], "points": np.zeros((1, 50, 2))}
    planes, encoded = pictures(summary_of(tmp_path, columns))
    assert (planes.shape, planes[0, 0, 0], planes[0, -1, 0]) == ((9, 12, 3), 0, 255)
    assert encoded.shape == (96, 192, 3)
    assert np.allclose(encoded, [255, 0, 0], atol=4)


def test_an_image_component_and_a_resized_view_of_it_have_pictures(tmp_path):
    dataset = cs.from_arrays(tmp_path / "data", {"image": np.full((2, 20, 30, 3), 7, np.uint8)}, compress="png")
    for rows, shape in (dataset.take([1]), (20, 30, 3)), (dataset.take(1).resize_images("image", (9, 8)), (9, 8, 3)):
        (picture,) = pictures(parse(rows._repr_html_()))
        assert np.array_equal(picture, np.full(shape, 7))


def test_many_classes_show_the_commonest_and_the_rarest(tmp_path):
    dataset = cs.create(tmp_path / "data", {"y": cs.Field((), "int16", classes=[f"c{n}" for n in range(100)])})
    dataset.extend({"y": np.repeat(np.arange(-1, 100), [500, *range(100)])})
    shown = bars(cards(parse(dataset._repr_html_()))["y"])
    assert (len(shown), shown[:2], shown[-1]) == (40, [("(no class)", "500"), ("c99", "99")], ("c0", "0"))


def test_a_summary_computes_few_rows_of_a_view_and_says_that_it_is_a_sample(tmp_path):
    seen = []
    dataset = cs.from_arrays(tmp_path / "data", {"n": np.arange(50_000)})
    view = dataset.map(lambda row: seen.append(row["n"]) or {"half": row["n"] // 25_000})
    assert bars(cards(parse(view._repr_html_()))["half sample of 256 rows"]) == [("0", "128"), ("1", "128")]
    assert len(seen) < 300


def test_rows_too_large_for_a_summary_are_not_read(tmp_path):
    dataset = cs.create(tmp_path / "data", {"volume": cs.Field((4096, 4096, 2), "float32")}, rows=1)
    for shard in (tmp_path / "data/volume/c").rglob("*"):
        if shard.is_file():
            shard.unlink()
    assert "(4096, 4096, 2) float32" in text_of(parse(dataset._repr_html_()))


@given(st.integers(0, 10**12), st.integers(1, 5000))
def test_a_sample_has_distinct_rows_within_its_limits(total, wanted):
    rows = spread_rows(total, wanted)
    assert min(total, wanted) / 2 <= len(rows) <= wanted
    assert (np.diff(np.r_[-1, rows, total]) > 0).all()


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint64", "int64", "float16", "float64", "complex64", "M8[ns]", "m8[s]"]
)
@settings(max_examples=30)
@given(data=st.data())
def test_every_value_is_counted_once_across_a_types_whole_range(dtype, data):
    values = data.draw(arrays(dtype, st.integers(1, 30), fill=st.nothing()))
    (found,) = distributions(values, cs.Field((), dtype))
    counts = found.counts if isinstance(found, Counts) else [*found.bins, ("", found.missing)]
    assert sum(count for _, count in counts) == len(values)
    assert min(count for _, count in counts) >= 0


def test_a_histogram_is_numpys():
    values = np.random.default_rng(0).normal(size=1001)
    (found,) = distributions(values, cs.Field((), "float64"))
    assert [count for _, count in found.bins] == np.histogram(values, 32)[0].tolist()
    assert float(found.median) == pytest.approx(np.median(values), rel=1e-3)
