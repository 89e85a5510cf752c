from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from vlm_transforms.drawing import Drawing, kinds
from vlm_transforms.errors import TransformError
from vlm_transforms.generation import generate
from vlm_transforms.images import on_white, open_image
from vlm_transforms.layout import read_trials
from vlm_transforms.recipes import chained, composed, subdomains

OUT = Path("trials")


def drawing(number, side=128):
    return Drawing(kinds()[number], "blue", "yellow", "right", 1).draw(side)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def ink(path):
    return np.asarray(on_white(open_image(path))).min(axis=2) < 200


@pytest.fixture
def objects(tmp_path):
    (folder := tmp_path / "objects").mkdir()
    for number in range(4):
        drawing(number).save(folder / f"{number}.png")
    return folder


def test_a_bare_command_writes_the_whole_level_in_the_released_layout(cli):
    assert cli("generate").stdout == "Wrote 14 trials of 14 subdomains to trials.\n"
    level = OUT / "transformed objects" / "KiVA"
    assert sorted(path.name for path in level.glob("Reflect/ReflectX_*")) == [
        f"ReflectX_0_{role}.png"
        for role in ("test_0_input", "test_mc_0_input", "test_mc_1_input", "train_0_input", "train_0_output")
    ]
    tracker = (level / "trial_tracker" / "output_2DRotation+90.txt").read_text()
    assert tracker == "train_0_input: 0\ntrain_0_output: +90\ntest_input: 0\nmc: 180\n"
    for seed, same in ((0, True), (1, False)):
        generate(Path(str(seed)), subdomains("kiva"), seed=seed)
        assert (contents(str(seed)) == contents(OUT)) is same


def test_the_authors_spellings_work(cli, objects):
    flags = "--level kiva-adults --transformation 2DRotation --parameter -90 --trials 0 --next_index 6"
    for shuffle in ("False", "True"):
        more = ("--input_directory", objects, "--output_directory", shuffle, "--shuffle", shuffle)
        cli("generate", *flags.split(), *more)
    generate(OUT, subdomains("kiva-adults", "rotation", "-90"), objects=objects, trials=2, next_index=6)
    assert contents("False") == contents(OUT) != contents("True")
    names = [trial.train_input.name for trial in read_trials(OUT, "kiva-adults")]
    assert names == ["2DRotation-90_6_train_input.png", "2DRotation-90_7_train_input.png"]


def test_changes_combine_by_flags_by_list_and_at_random(cli):
    cli("generate", "--count=-1", "--colour=red", "--reflect", "no change", "--resize=XY", "--randomize=False")
    [trial] = read_trials(OUT, "kiva-compositional")
    assert trial.subdomain == "ColourRed_Counting-1"

    cli("generate", "--level", "kiva-adults", "--transformation-list", "Counting:x2, Reflect:Y", "--trials", 2)
    trials = read_trials(OUT, "kiva-adults")
    assert [len(trial.wrong) for trial in trials] == [2, 2]

    cli("generate", "--randomize", "True", "--output-directory", "random")
    assert len(read_trials(Path("random"), "kiva-compositional")[0].changes) > 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--transformation Shape", "'Shape' is not a domain"),
        ("--transformation Reflect --colour Red", "Use one of"),
        ("--level kiva --colour Red", "use --transformation_list"),
        ("--input_directory nowhere", "nowhere is not a folder"),
        ("--trials -1", "numbered from 0"),
        ("--setting multi", "need --format jsonl"),
    ],
)
def test_wrong_usage_writes_nothing(cli, flags, message):
    assert message in cli("generate", *flags.split(), status=2).stderr
    assert not OUT.exists()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: subdomains("kiva", "Colour", "Yellow"), "Choose from Red, Green, Blue"),
        (lambda: subdomains("kiva", None, "X"), "needs its domain"),
        (lambda: chained("kiva", "Reflect"), "Write it as"),
        (lambda: chained("kiva", "Reflect:X,Reflect:Y"), "twice"),
        (lambda: chained("kiva", "Reflect:X,2DRotation:180"), "look like one reflection"),
        (lambda: chained("kiva-adults", "Reflect:X,2DRotation:+45"), "two domains"),
        (lambda: composed({"Counting": "0"}), "Nothing would change"),
    ],
)
def test_impossible_recipes_are_explained(make, message):
    with pytest.raises(TransformError, match=message):
        make()


def test_a_set_grows_and_is_never_overwritten():
    recipes = subdomains("kiva", "Counting", "+1")
    generate(OUT, recipes, trials=2)
    before = contents(OUT)
    with pytest.raises(TransformError, match="--next_index 2"):
        generate(OUT, subdomains("kiva"), next_index=1, seed=9)
    assert contents(OUT) == before
    for index in (2, 4, 3):
        generate(OUT, recipes, next_index=index)
    generate(Path("once"), recipes, trials=5)
    grown, whole = (
        [(trial.index, trial.tracker, trial.correct.read_bytes()) for trial in read_trials(folder, "kiva")]
        for folder in (OUT, Path("once"))
    )
    assert grown == whole


def test_unusable_files_are_skipped_and_named(cli, objects):
    ball, speck = Image.new("RGBA", (128, 128)), Image.new("RGBA", (500, 500))
    ImageDraw.Draw(ball).circle((45, 70), 30, "red")
    ball.save(objects / "0-off-centre-ball.png")
    speck.paste(drawing(5, 30))
    speck.save(objects / "0-speck.png")
    Image.new("RGBA", (128, 128)).save(objects / "0-blank.png")
    Image.new("1", (8000, 8000)).save(objects / "0-vast.png")
    (objects / "0-cut.png").write_bytes((objects / "0.png").read_bytes()[:500])
    (objects / "0_copy.png").write_bytes((objects / "0.png").read_bytes())
    (objects / "notes.txt").touch()
    (objects / ".DS_Store").touch()
    done = cli(
        "generate", "--input_directory", objects, "--transformation_list", "Reflect:Y,Counting:+1", "--trials", 0
    )
    assert "Wrote 2 trials" in done.stdout
    for name, reason in {
        "ball.png": "look the same",
        "speck.png": "too small",
        "blank.png": "blank",
        "vast.png": "the limit",
        "cut.png": "cannot be read",
        "copy.png": "a copy of",
        "notes.txt": "not a PNG",
    }.items():
        [line] = [line for line in done.stderr.splitlines() if name in line]
        assert reason in line
    assert "DS_Store" not in done.stderr


def test_too_few_objects_are_reused_once_and_then_refused(objects):
    recipes, notices = subdomains("kiva", "Reflect", "Y"), []
    with pytest.raises(TransformError, match="enough for 2 trials"):
        generate(OUT, recipes, objects=objects, trials=3)
    for number in range(6):
        Image.new("RGB", (64, 64), "red").save(objects / f"square{number}.png")
    with pytest.raises(TransformError, match="enough for 4 trials of ReflectY"):
        generate(OUT, recipes, objects=objects, trials=5)
    assert not any(OUT.iterdir())
    generate(OUT, recipes, objects=objects, trials=4, notify=notices.append)
    assert len({(t.train_input.read_bytes(), t.test_input.read_bytes()) for t in read_trials(OUT, "kiva")}) == 4
    assert "appear in two trials" in notices[-1]


def widened(image):
    canvas = Image.new("RGBA", (3 * image.width, image.height))
    canvas.paste(image)
    return canvas


@pytest.mark.parametrize(
    ("odd", "side", "scale"),
    [
        (lambda image: image.quantize(), 256, 2),
        (lambda image: image.convert("LA"), 256, 2),
        (lambda image: on_white(image), 256, 2),
        (lambda image: on_white(image).convert("L").convert("I;16").point(lambda value: value * 257), 256, 2),
        (lambda image: image.crop((-50, 0, 178, 128)), 256, 2),
        (widened, 384, 1),
        (lambda image: image.resize((2048, 2048), Image.Resampling.NEAREST), 512, 4),
    ],
    ids=["palette", "grey", "opaque", "16-bit", "wide", "wide-off-centre", "huge"],
)
def test_odd_pictures_keep_their_whole_object(tmp_path, odd, side, scale):
    for number in (0, 1):
        odd(drawing(number)).save(tmp_path / f"{number}.PNG", compress_level=1)
    generate(OUT, subdomains("kiva", "Reflect", "Y"), objects=tmp_path)
    [trial] = read_trials(OUT, "kiva")
    before = ink(trial.train_input)
    assert before.shape == (side, side)
    assert before.sum() / scale**2 == pytest.approx((np.asarray(drawing(0))[..., 3] > 127).sum(), rel=0.15)
    assert (ink(trial.train_output) == before[:, ::-1]).all()


def test_an_opaque_picture_is_not_tinted_and_keeps_its_corners_when_tilted():
    (objects := Path("objects")).mkdir()
    for number in (0, 1):
        Image.alpha_composite(Image.new("RGBA", (128, 128), "green"), drawing(number)).save(objects / f"{number}.png")
    notices = []
    with pytest.raises(TransformError, match="enough for 0 trials of ColourRed"):
        generate(OUT, subdomains("kiva"), objects=objects, notify=notices.append)
    assert "0.png for Colour: it has no transparent background" in notices[0]
    generate(OUT, subdomains("kiva-adults", "2DRotation", "+45"), objects=objects)
    [trial] = read_trials(OUT, "kiva-adults")
    assert ink(trial.train_output).sum() == pytest.approx(ink(trial.train_input).sum(), rel=0.02)
