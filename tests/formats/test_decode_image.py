import io
import pickle
import re
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from free_threading import skip_without_wheel
from helpers import outcomes, plain, resumed, run_program, stage_named
from hypothesis import given
from hypothesis import strategies as st
from pictures import PATTERNS, by_pillow, decibels, encoded, picture
from PIL import Image, ImageFile

import asyncdata as ad
from asyncdata._autotune.tuner import Tuner
from asyncdata._formats.images.boxes import Size

skip_without_wheel("simplejpeg")
from asyncdata._formats.images import boxes, jpeg, pillow, pixels, resize  # noqa: E402

pytestmark = pytest.mark.one_loop

END = b"\xff\xd9"


def with_alpha():
    image = picture().copy()
    image.putalpha(picture().getchannel("G").transpose(Image.Transpose.ROTATE_180))
    return image


def with_stray_bytes():
    data = encoded(picture())
    at = data.index(b"\xff\xdb")
    return data[:at] + b"stray" + data[at:]


def with_exif():
    exif = Image.Exif()
    exif[0x0112] = 6  # To be shown turned.
    return encoded(picture(), exif=exif.tobytes() + encoded(picture(8, 8)))  # With a thumbnail.


def sixteen_bits():
    values = np.arange(120 * 90, dtype="<u2") % 600
    return encoded(Image.frombytes("I;16", (120, 90), values.tobytes()), "PNG")


FILES = {
    "4:2:0": lambda: encoded(picture(), subsampling=2),
    "4:2:2": lambda: encoded(picture(), subsampling=1),
    "4:4:4": lambda: encoded(picture(), subsampling=0, quality=100),
    "saturated": lambda: encoded(picture(pattern="colour edges"), quality=30),
    "grey": lambda: encoded(picture().convert("L")),
    "cmyk": lambda: encoded(picture().convert("CMYK")),
    "progressive": lambda: encoded(picture(), progressive=True),
    "restart markers": lambda: encoded(picture(), restart_marker_rows=1),
    "stored as rgb": lambda: encoded(picture(), keep_rgb=True),
    "exif": with_exif,
    "stray bytes": with_stray_bytes,
    "bytes before the end": lambda: encoded(picture())[:-2] + b"more than a few bytes" + END,
    "bytes after the end": lambda: encoded(picture()) + b"trailer",
    "png": lambda: encoded(picture(), "PNG"),
    "palette": lambda: encoded(picture().convert("P"), "PNG", transparency=3),
    "alpha": lambda: encoded(with_alpha(), "PNG"),
    "one bit": lambda: encoded(picture().convert("1"), "PNG"),
    "16 bits": sixteen_bits,
    **{
        kind: lambda kind=kind: encoded(picture(), kind)
        for kind in ("bmp", "gif", "ppm", "tiff", "webp")
    },
}


def drawn(seed, width, height):
    """The box and the flip that a generator with this seed gives."""
    draws = np.random.default_rng(seed).random(boxes.DRAWS + 1)
    return boxes.random_box(Size(height, width), draws), draws[-1] < 0.5


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
@pytest.mark.parametrize("kind", FILES)
def test_every_kind_of_file_gives_what_pillow_gives(kind, mode, tmp_path):
    (path := tmp_path / "any.jpg").write_bytes(data := FILES[kind]())
    whole = ad.decode_image(mode=mode)(path)
    np.testing.assert_array_equal(whole, by_pillow(data, mode=mode))
    wide = ad.decode_image((10, 40), crop="center", mode=mode)(data)
    assert decibels(wide, by_pillow(data, (10, 40), (0, 30, 120, 60), mode)) >= 45
    for array in (whole, wide):
        assert array.dtype == np.uint8
        assert array.flags.c_contiguous and array.flags.writeable


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize(
    "shape", [(1500, 1100), (500, 375), (224, 224), (37, 29), (1, 1), (2, 3), (4000, 1), (3, 3000)]
)
def test_hard_pictures_stay_close_to_pillow(pattern, shape):
    data = encoded(picture(*shape, pattern), quality=90)
    for size in ((224, 224), (7, 300), (1, 1)):
        assert decibels(ad.decode_image(size)(data), by_pillow(data, size)) >= 45
    side = min(shape)
    left, top = (shape[0] - side) // 2, (shape[1] - side) // 2
    expected = by_pillow(data, (224, 224), (left, top, left + side, top + side))
    assert decibels(ad.decode_image(224, crop="center")(data), expected) >= 45


@given(
    shape=st.tuples(st.integers(1, 200), st.integers(1, 200)),
    size=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    pattern=st.sampled_from(["saturated noise", "colour edges", "level stripes"]),
    subsampling=st.integers(0, 2),
    seed=st.integers(0, 1000),
)
def test_no_pixel_of_a_random_crop_is_far_from_pillows(shape, size, pattern, subsampling, seed):
    data = encoded(picture(*shape, pattern), subsampling=subsampling)
    box, mirror = drawn(seed, *shape)
    expected = by_pillow(data, size, box)[:, :: -1 if mirror else 1]
    ours = ad.decode_image(size, crop="random", flip=True)(data, np.random.default_rng(seed))
    assert np.abs(ours.astype(int) - expected).max() <= 2


@pytest.mark.parametrize("kind", ["4:2:0", "4:2:2", "4:4:4", "grey", "exif"])
def test_decoding_stops_below_the_rows_that_are_needed(kind):
    header = jpeg.read_header(data := FILES[kind]())
    whole = by_pillow(data)
    for rows in range(1, 91):
        decoding = jpeg.Decoding(data, header, rows, grey=False)
        decoded = np.empty(decoding.shape, np.uint8)
        assert decoding.fill(decoded)
        assert rows <= len(decoded) <= rows + 2
        np.testing.assert_array_equal(decoded[:rows, :, :3], whole[:rows])


@pytest.mark.parametrize("kind", ["4:2:0", "grey", "progressive", "restart markers", "exif"])
def test_usual_jpegs_are_not_left_to_pillow(kind, monkeypatch):
    monkeypatch.delattr(pillow, "decode")
    assert ad.decode_image((10, 40), crop="center")(FILES[kind]()).shape == (10, 40, 3)


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_the_resize_is_the_same_when_it_has_to_copy(mode, monkeypatch):
    decode, data = ad.decode_image((33, 20), crop="center", mode=mode), encoded(picture())
    expected = decode(data)
    monkeypatch.setattr(resize, "_SHARES_MEMORY", False)
    np.testing.assert_array_equal(decode(data), expected)


def test_random_boxes_cover_the_stated_areas_and_ratios():
    found, flips = zip(*(drawn(seed, 400, 400) for seed in range(3000)), strict=True)
    left, top, right, bottom = np.array(found).T
    assert (left.min(), top.min(), right.max(), bottom.max()) == (0, 0, 400, 400)
    areas, ratios = (right - left) * (bottom - top) / 400**2, (right - left) / (bottom - top)
    assert (areas.min(), areas.max()) == pytest.approx((0.08, 1), abs=0.02)
    assert (ratios.min(), np.median(ratios), ratios.max()) == pytest.approx(
        (0.75, 1, 1.33), abs=0.02
    )
    assert np.mean(flips) == pytest.approx(0.5, abs=0.03)
    assert drawn(0, 1000, 30)[0] == (480, 0, 520, 30)  # No box of 8% fits.


def test_the_draws_never_change():
    assert boxes.random_box(Size(375, 500), [0.5, 0.25, 0.5, 0.5]) == (91, 14, 409, 332)


@pytest.mark.parametrize("lenient", [False, True], ids=["default", "LOAD_TRUNCATED_IMAGES"])
@pytest.mark.parametrize("kind", FILES)
def test_a_cut_file_is_an_error_whatever_the_crop(kind, lenient, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    data = FILES[kind]()
    for decode in (ad.decode_image(), ad.decode_image((2, 40), crop="center")):
        assert decode(data).shape[-1] == 3
        for length in (0, 3, *range(200, len(data) - 60, len(data) // 23)):
            with pytest.raises(ad.DataLossError):
                decode(data[:length])


@pytest.mark.parametrize("kind", ["4:2:0", "grey", "cmyk", "progressive", "restart markers"])
def test_a_cut_jpeg_that_was_given_an_end_marker_is_not_filled_with_grey(kind):
    data = FILES[kind]()
    for decode in (ad.decode_image(), ad.decode_image((10, 40), crop="center")):
        with pytest.raises(ad.DataLossError, match="cut off or damaged"):
            decode(data[: len(data) // 2] + END)


@given(st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_header_gives_a_picture_or_our_error(changes):
    data = bytearray(encoded(picture()))
    for at, value in changes:
        data[at] = value
    try:
        assert ad.decode_image(8, crop="center")(data).shape == (8, 8, 3)
    except ad.DataLossError as error:
        assert "JPEG" in str(error) or "image" in str(error) or "too large" in str(error)


async def test_an_error_takes_its_files_position_and_names_it(tmp_path):
    data = encoded(picture())
    for name, content in {"a": data, "b": data[:-100], "c": b"<html>", "e": data}.items():
        (tmp_path / name).write_bytes(content)
    paths = ad.from_items([str(tmp_path / name) for name in "abcde"])
    good = plain(ad.decode_image(2)(data))
    expected = [good, "DataLossError", "DataLossError", "FileNotFoundError", good]
    assert await outcomes(paths.map(ad.decode_image(2), concurrency=2)) == expected
    with pytest.raises(ad.DataLossError, match="/b: the JPEG is cut off") as caught:
        list(paths.map(ad.decode_image(2)))
    assert "map(decode_image)" in caught.value.__notes__[0]
    with pytest.raises(ad.DataLossError, match="/c: no image .* starts with b'<html>'"):
        ad.decode_image()(tmp_path / "c")


def test_a_huge_picture_is_refused_by_its_header():
    data, png = bytearray(encoded(picture())), bytearray(encoded(picture(), "PNG"))
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 60_000, 50_000)
    with pytest.raises(ad.DataLossError, match="50000 by 60000 pixels are more than 178,956,970"):
        ad.decode_image(8)(data)
    struct.pack_into(">II", png, 16, 60_000, 50_000)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    with pytest.raises(ad.DataLossError, match="too large.*178956970"):
        ad.decode_image(8)(png)


@pytest.mark.parametrize("kind", ["4:2:0", "png"])
def test_pillows_setting_moves_the_limit(kind, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 120 * 90 // 2 - 1)
    with pytest.raises(ad.DataLossError, match="MAX_IMAGE_PIXELS"):
        ad.decode_image()(FILES[kind]())
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    assert ad.decode_image()(FILES[kind]()).shape == (90, 120, 3)


def test_the_inputs_that_it_takes(tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(data := encoded(picture()))
    decode, expected = ad.decode_image(), by_pillow(data)
    for source in (path, str(path), bytearray(data), memoryview(data), np.frombuffer(data, "u1")):
        np.testing.assert_array_equal(decode(source), expected)
    sample = {"jpg": data, "label": 3}
    assert plain(ad.decode_image(field="jpg")(sample)) == {"jpg": plain(expected), "label": 3}
    assert sample["jpg"] is data
    with pytest.raises(TypeError, match=r"name one of \['jpg', 'label'\] as its field"):
        decode(sample)
    for other in (None, 3, expected, io.BytesIO(data)):
        with pytest.raises(TypeError, match="takes bytes or a path"):
            decode(other)
    with pytest.raises(KeyError, match="no field 'png' among"):
        ad.decode_image(field="png")(sample)
    with pytest.raises(TypeError, match="takes a dict, not bytes"):
        ad.decode_image(field="jpg")(data)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"size": 0}, ValueError, "size must be at least 1"),
        ({"size": 10**6}, ValueError, "size must be at most"),
        ({"size": 2.5}, TypeError, "size must be an integer"),
        ({"size": (1, 2, 3)}, ValueError, r"\(height, width\)"),
        ({"size": 8, "crop": "centre"}, ValueError, "crop must be one of"),
        ({"crop": "center"}, ValueError, "needs a size"),
        ({"flip": 0.5}, TypeError, "flip must be a bool"),
        ({"field": 0}, TypeError, "field must be a str"),
        ({"mode": "BGR"}, ValueError, "mode must be one of"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        ad.decode_image(**arguments)


@pytest.mark.parametrize("module", ["PIL", "simplejpeg", "cykooz_resizer"])
def test_a_missing_library_names_the_extra(module):
    program = """
        import sys
        sys.modules[sys.argv[1]] = None
        import asyncdata as ad
        try:
            ad.decode_image()
        except ModuleNotFoundError as error:
            print(error)
    """
    assert f"{module}: pip install 'asyncdata[image]'" in run_program(program, module)


def photos():
    return ad.from_items([encoded(picture(60 + i, 50)) for i in range(12)])


def augmented(size=8, **arguments):
    decode = ad.decode_image(size, crop="random", flip=True)
    return photos().random_map(decode, seed=0, **arguments)


def test_draws_need_a_generator():
    for decode in (ad.decode_image(8, crop="random"), ad.decode_image(flip=True)):
        with pytest.raises(TypeError, match="random_map"):
            list(photos().map(decode))


def test_results_depend_on_the_epoch_and_not_on_the_workers():
    expected = plain(list(augmented()))
    assert plain(list(augmented(concurrency=3))) == expected
    assert plain(list(augmented(concurrency=2, executor="process"))) == expected
    assert plain(list(augmented(concurrency=2).batch(4).unbatch())) == expected
    with augmented().open_sync(epoch=1) as iterator:
        assert plain(list(iterator)) != expected


def test_it_stays_on_threads_when_they_get_only_one_core(monkeypatch):
    readings = []

    def all_seem_gil_bound(_, reading):
        readings.append(reading)
        return [stage.key for stage in reading.stages if stage.executor == "thread"]

    monkeypatch.setattr(Tuner, "gil_bound", all_seem_gil_bound)
    files = ad.from_items([encoded(picture(500, 375))]).repeat()
    with files.map(ad.decode_image(8), concurrency=2).open_sync() as iterator:
        while len(readings) < 4:
            next(iterator)
        assert stage_named(iterator, "map").executor == "thread"


def test_threads_share_one_function():
    files = [encoded(picture(300 + i, 200)) for i in range(8)] * 20
    decode = pickle.loads(pickle.dumps(ad.decode_image((20, 64), crop="center")))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(decode, files)), list(map(decode, files)))


async def test_a_state_restores_only_with_the_same_arguments():
    assert await resumed(lambda: augmented(concurrency=2), [3, 4]) == await outcomes(augmented())
    async with augmented().open() as iterator:
        state = await iterator.state_dict()
    with pytest.raises(ad.StateError, match="'size': .8, 8..*'size': .9, 9."):
        async with augmented(9).open(state) as iterator:
            await anext(iterator)


async def test_a_state_can_hold_a_dataset_that_decodes():
    def make():
        inner = ad.range(4).map(lambda i: photos().take(2).map(ad.decode_image(i + 1)))
        return inner.shuffle(4, seed=0).flat_map(lambda ds: ds)

    assert await resumed(make, [1, 2]) == await outcomes(make())


def test_a_disk_cache_is_found_again_only_with_the_same_arguments(tmp_path, monkeypatch):
    def cached(size):
        return plain(list(photos().map(ad.decode_image(size)).cache(tmp_path)))

    first = cached(4)
    assert np.shape(cached(5)) == (12, 5, 5, 3)
    monkeypatch.delattr(jpeg, "Decoding")
    assert cached(4) == first


@pytest.fixture
def group_sizes(monkeypatch):
    """Of the decoder's calls. Any machine counts as quick enough for whole groups."""
    sizes, to_arrays = [], pixels.to_arrays

    def counted(pictures, *arguments):
        sizes.append(len(pictures))
        return to_arrays(pictures, *arguments)

    monkeypatch.setattr(pixels, "to_arrays", counted)
    monkeypatch.setattr("asyncdata._calls.function._GROUP_SECONDS", 100)
    monkeypatch.setattr("asyncdata._calls.function._MESSAGE_SECONDS", 100)
    return sizes


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
@pytest.mark.parametrize("size", [None, (90, 70)])
def test_pictures_decoded_in_groups_are_those_decoded_alone(mode, size, group_sizes):
    files = [make() for make in FILES.values()]
    files += [encoded(picture(40 + 9 * at, 200 - 7 * at)) for at in range(20)]
    rows = [{"image": data, "at": at} for at, data in enumerate(files * 3)]
    decode = ad.decode_image(size, crop=size and "random", flip=True, field="image", mode=mode)
    alone = list(ad.from_items(rows).random_map(lambda *given: decode(*given), seed=1))
    assert max(group_sizes) == 1
    together = list(ad.from_items(rows).random_map(decode, seed=1, concurrency=2))
    assert max(group_sizes) > 1
    np.testing.assert_equal(together, alone)


@pytest.mark.parametrize("field", [None, "image"])
def test_pictures_decoded_in_groups_are_written_into_their_batch(field, group_sizes, monkeypatch):
    files = [encoded(picture(100 + at, 200 - at)) for at in range(100)]
    rows = [{"image": data, "at": at} for at, data in enumerate(files)] if field else files
    decode = ad.decode_image(90, crop="random", flip=True, field=field)
    alone = list(ad.from_items(rows).random_map(lambda *given: decode(*given), seed=1).batch(8))
    written, copy = [], pixels._copy_channels
    monkeypatch.setattr(pixels, "_copy_channels", lambda *a: (written.append(a[1]), copy(*a)))
    batches = list(ad.from_items(rows).random_map(decode, seed=1, concurrency=2).batch(8))
    np.testing.assert_equal(batches, alone)
    arrays = [batch[field] if field else batch for batch in batches]
    assert sum(any(row.base is array for array in arrays) for row in written) > 50


async def test_a_bad_file_in_a_group_fails_alone(tmp_path, group_sizes):
    paths, bad = [tmp_path / f"{at}.jpg" for at in range(100)], {41, 42, 77}
    for at, path in enumerate(paths):
        data = encoded(picture(100 + at, 100))
        path.write_bytes(data[:-300] if at in bad else data)
    decode, errors = ad.decode_image(80), []
    ds = ad.from_items(paths).map(decode, concurrency=2)
    batches = (
        await ds.ignore_errors(on_error=lambda error, _: errors.append(error)).batch(8).to_list()
    )
    assert max(group_sizes) > 1
    good = [decode(path) for at, path in enumerate(paths) if at not in bad]
    np.testing.assert_array_equal(np.concatenate(batches), good)
    assert [re.search(r"(\d+)\.jpg", str(each))[1] for each in errors] == ["41", "42", "77"]
