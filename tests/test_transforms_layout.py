import io
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from vlm_transforms import layout
from vlm_transforms.changes import Change
from vlm_transforms.errors import TransformError
from vlm_transforms.generation import generate
from vlm_transforms.layout import read_tracker, read_trials
from vlm_transforms.recipes import chained, subdomains
from vlm_transforms.stitching import Stitcher

TRACKER = "trial_tracker/output_ReflectX.txt"
PICTURE = "Reflect/ReflectX_1_test_0_input.png"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    root = tmp_path_factory.mktemp("layout")
    recipes = [*subdomains("kiva", "Reflect", "X"), *subdomains("kiva", "Counting", "+2")]
    generate(root, [*recipes, chained("kiva", "Counting:-1,Colour:Red")], trials=2)
    return root


@pytest.fixture
def level(written, tmp_path):
    return shutil.copytree(written, tmp_path / "data") / "transformed objects" / "KiVA"


def test_any_of_the_three_folders_names_the_level(level):
    trials = read_trials(level, "kiva")
    assert trials == read_trials(level.parent, "kiva") == read_trials(level.parent.parent, "KiVA")
    assert [(trial.domain, trial.subdomain, trial.index) for trial in trials[::2]] == [
        ("Colour+Counting", "ColourRed_Counting-1", 0),
        ("Counting", "Counting+2", 0),
        ("Reflect", "ReflectX", 0),
    ]
    assert trials[2].distractor == (Change("Counting", "-2"),)
    assert trials[4].tracker == {"train_input": "0", "train_output": "X", "test_input": "0", "mc": "Y"}
    for folder in (level, level.parent):
        with pytest.raises(TransformError, match="generate --level kiva-adults"):
            read_trials(folder, "kiva-adults")


def test_domains_select_trials(level):
    assert {trial.domain for trial in read_trials(level, "kiva", ["counting"])} == {"Counting", "Colour+Counting"}
    assert {trial.domain for trial in read_trials(level, "kiva", ["Counting+Color"])} == {"Colour+Counting"}
    with pytest.raises(TransformError, match="holds no Resize trials"):
        read_trials(level, "kiva", ["Reflect", "Resize"])
    with pytest.raises(TransformError, match="'Shape' is not a domain"):
        read_trials(level, "kiva", ["Shape"])


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "My trials\n\n" + text.replace("\n", " \n\n").strip(),
        lambda text: text.upper().replace(": ", "\t"),
    ],
)
def test_a_tracker_reads_the_same_however_it_was_saved(level, resave):
    clean = read_trials(level, "kiva")
    (level / TRACKER).write_bytes(resave((level / TRACKER).read_text()).encode())
    for stray in ("Reflect/Thumbs.db", "Reflect/._ReflectX_0_test_0_input.png", "notes.txt"):
        (level / stray).touch()
    assert read_trials(level, "kiva") == clean


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text.replace("mc: Y\n", "", 1).encode(), "line 4: train_input is out of place"),
        (lambda text: text[: len(text) // 2].encode(), "no entry for trial 1"),
        (lambda text: text.replace("mc: Y", "mc: X").encode(), "reads the same"),
        (lambda text: text.replace("mc: Y", "mc: Z").encode(), "'Z' is not a Reflect parameter"),
        (lambda text: text.replace("output: X", "output: Y").encode(), "train_output is Y"),
        (lambda text: text.encode("utf-16"), "Save it as UTF-8"),
        (lambda text: b"\n" * (layout.MAX_TRACKER_BYTES + 1), "the limit"),
    ],
)
def test_a_damaged_tracker_is_named(level, damage, message):
    (level / TRACKER).write_bytes(damage((level / TRACKER).read_text()))
    with pytest.raises(TransformError, match=rf"output_ReflectX\.txt.*{message}"):
        read_trials(level, "kiva")


@pytest.mark.parametrize("name", [TRACKER, PICTURE])
def test_a_missing_file_is_named(level, name):
    (level / name).unlink()
    with pytest.raises(TransformError, match=f"{name} is missing"):
        read_trials(level, "kiva")


@pytest.mark.parametrize("name", [TRACKER, PICTURE, "Reflect", "trial_tracker"])
def test_links_may_not_leave_the_data(level, tmp_path, name):
    (level / name).symlink_to((level / name).rename(level / "moved"))
    assert len(read_trials(level, "kiva")) == 6
    (level / "moved").symlink_to((level / "moved").rename(tmp_path / "private"))
    with pytest.raises(TransformError, match="leads out of"):
        read_trials(level, "kiva")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from([*layout.KEYS, "trial", "x"]), st.sampled_from(["0", "3", "", "²"]))))
def test_any_tracker_gives_ordered_entries_or_a_message(tmp_path, lines):
    path = tmp_path / "tracker.txt"
    path.write_text("".join(f"{key}: {value}\n" for key, value in lines), encoding="utf-8")
    try:
        entries = read_tracker(path)
    except TransformError as error:
        assert "line" in str(error)
    else:
        assert all(tuple(entry) == layout.KEYS[: len(entry)] for entry in entries.values())


def test_stitching_is_the_same_from_any_thread(level):
    trial = read_trials(level, "kiva")[-1]
    orders = list(permutations(trial.options))
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(Stitcher(trial).composite, orders))
    assert together == [Stitcher(trial).composite(order) for order in orders]
    assert len(set(together)) == 6


@pytest.mark.parametrize(
    ("size", "sizes"),
    [
        ((256, 256), [(520, 256), (522, 356), (1395, 574)]),
        ((423, 423), [(608, 300), (610, 400), (1584, 650)]),
        ((900, 200), [(608, 300), (610, 400), (1584, 650)]),
    ],
)
def test_stitched_sizes_follow_the_release(level, size, sizes):
    trial = read_trials(level, "kiva")[-1]
    for path in (trial.train_input, trial.train_output, *trial.options):
        Image.new("P", size).save(path)
    stitcher = Stitcher(trial)
    pictures = stitcher.strip(), stitcher.option("B", trial.correct), stitcher.composite(trial.options)
    assert [Image.open(io.BytesIO(data)).size for data in pictures] == sizes


def test_a_cut_off_picture_is_named(level):
    (level / PICTURE).write_bytes((level / PICTURE).read_bytes()[:900])
    with pytest.raises(TransformError, match=f"{PICTURE} cannot be read"):
        Stitcher(read_trials(level, "kiva")[-1])


def test_a_run_starts_without_numpy_and_the_dataset_without_torch():
    check = (
        "import sys, vlm_transforms.stitching; assert 'numpy' not in sys.modules;"
        "import vlm_transforms.dataset; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
