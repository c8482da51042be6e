"""Label tables, from parsing (tables, label_columns, file_index) to `find_photos`. No image is decoded."""

import unicodedata

import pytest

from tutlib import TutlibError
from tutlib.data import tables
from tutlib.data.folders import find_labeled_images, find_photos

FILES = ["images/a.jpg", "images/b.jpg", "images/c.jpg"]
NUMBERED_FILES = ["000.jpg", "001.jpg", "002.jpg", "003.jpg"]


def write_dataset(tmp_path, text, names=FILES, table_name="labels.csv"):
    directory = tmp_path / "data"
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    (directory / table_name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return directory, directory / table_name


def read_photos(tmp_path, text, names=FILES, table_name="labels.csv", **options):
    directory, table_path = write_dataset(tmp_path, text, names, table_name)
    photos = find_photos(directory, labels=table_path, **options)
    return {photo.path.relative_to(directory).as_posix(): photo for photo in photos}


def get_labels(photos):
    return [photo.label for photo in photos.values()]


TABLES = {
    "no header": "a.jpg,cat\nb.jpg,sea lion\nc.jpg,cat",
    "Excel": "\ufeffBild;Tier\r\na.jpg;cat\r\nb.jpg;sea lion\r\nc.jpg;cat\r\n;\r\n",
    "carriage returns": "a.jpg,cat\rb.jpg,sea lion\rc.jpg,cat\r",
    "tabs, labels first": "kind\tpicture\ncat\ta\nsea lion\tb\ncat\tc\n",
    "Markdown": "| file | kind |\n|---|---|\n| a | cat |\n| b | sea lion |\n| c | cat |\n",
    "whitespace": "a.jpg   cat\n  b.jpg \t sea lion \nc.jpg cat\n",
    "whitespace with a header": "file label\na.jpg cat\nb.jpg sea lion\nc.jpg cat\n",
    "R": '"file" "label"\n"1" "a.jpg" "cat"\n"2" "b.jpg" "sea lion"\n"3" "c.jpg" "cat"\n',
    "index": ",x,y\n0,a.jpg,cat\n1,b.jpg,sea lion\n2,c.jpg,cat\n",
    "titles": "My animals,\nsep=,\n\nx,y\n,\na.jpg,cat\n\nb.jpg,sea lion\nc.jpg,cat\n",
    "quotes and padding": '"file", "label"\n "a.jpg" , "cat"\nb.jpg\t,  sea lion \n"c.jpg","cat"\n',
    "notes": 'file,notes,label\na.jpg,"old,\nblurred",cat\nb.jpg,,sea lion\nc.jpg,,cat\n',
    "a note that mentions a split": "file,label,notes\na,cat,test shot\nb,sea lion,\nc,cat,\n",
    "code fence": "```\nfile,y\na,cat\nb,sea lion\nc,cat\n```\n",
    "constant column": "x,y,z\na,cat,2024\nb,sea lion,2024\nc,cat,2024\n",
    "numbers and names": "file,class_id,class_name\na,0,cat\nb,1,sea lion\nc,0,cat\n",
    "paths": "C:\\me\\images\\a.jpg,cat\n./IMAGES/B.JPG,sea lion\n/kaggle/input/photos/c.jpg,cat\n",
    "spellings": "a,cat\nb,sea lion\nc,Cat\n",
    "repeated rows": "file,y\na,cat\nb,sea lion\nfile,y\na.jpg,cat\nc,cat\nc,\n",
    "one-hot": "id,cat,sea lion,fox\na,1.0,0.0,0.0\nb,0.0,1.0,0.0\nc,1,0,0\n",
    "one-hot booleans": "id,cat,sea lion\na,TRUE,FALSE\nb,FALSE,TRUE\nc,TRUE,FALSE\n",
}


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_table_gives_labels(tmp_path, text):
    photos = read_photos(tmp_path, text)
    assert list(photos) == FILES
    assert get_labels(photos) == ["cat", "sea lion", "cat"]
    assert {photo.split for photo in photos.values()} == {"train"}


@pytest.mark.parametrize(
    "text, expected",
    [
        ("a,1\nb,1.0\nc,0.0\n", ["1", "1", "0"]),
        ("a;1,0\nb;1\nc;2\n", ["1", "1", "2"]),
        ("a,1.1\nb,1.10\nc,1.1\n", ["1.1", "1.10", "1.1"]),
        ("a,NA\nb,None\nc,nan\n", ["NA", "None", "nan"]),
        ("a,train\nb,car\nc,train\n", ["train", "car", "train"]),
        ("a,valid\nb,invalid\nc,valid\n", ["valid", "invalid", "valid"]),
        ('a,"tench, Tinca"\nb,x;y\nc,x;y\n', ["tench, Tinca", "x;y", "x;y"]),
        ("id,0,1\na,1,0\nb,0,1\nc,0,1\n", ["0", "1", "1"]),
        ("id,class_0,class_1\na,1,0\nb,0,1\nc,0,1\n", ["class_0", "class_1", "class_1"]),
        ("id,target,is_blurred\na,1,0\nb,0,1\nc,0,1\n", ["1", "0", "0"]),
    ],
)
def test_labels_stay_text(tmp_path, text, expected):
    assert get_labels(read_photos(tmp_path, text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "3,1\n2,0\n1,2\n0,1\n",
        "1,3.0\n0,2.0\n2,1.0\n1,0.0\n",
        ",id,label\n0,3,1\n1,2,0\n2,1,2\n3,0,1\n",
        "id,image,label\n0,3,1\n1,2,0\n2,1,2\n3,0,1\n",
        "0,3.jpg,1\n1,2.jpg,0\n2,1.jpg,2\n3,0.jpg,1\n",
    ],
)
def test_numeric_ids_are_not_confused_with_indices_or_labels(tmp_path, text):
    assert get_labels(read_photos(tmp_path, text, NUMBERED_FILES)) == ["1", "2", "0", "1"]


def test_names_match_in_another_unicode_form_and_with_dots(tmp_path):
    names = [unicodedata.normalize("NFD", "café.jpg"), "cat.1.jpg", "cat.2.jpg", "x/01.jpg", "x/1.jpg"]
    photos = read_photos(tmp_path, "CAFÉ,a\ncat.1,b\ncat.2,c\n01,d\n1,e\n", names)
    assert get_labels(photos) == ["a", "b", "c", "d", "e"]


@pytest.mark.parametrize(
    "text, expected",
    [
        ("a,cat,Training\nb,dog,\nc,cat,val\n", "validation"),
        ("file,Usage,y\na,Training,cat\nb,Training,dog\nc,PublicTest,cat\n", "test"),
        ("path,y,is_valid\na,cat,False\nb,dog,False\nc,cat,True\n", "validation"),
        ("path,y,is_training_image\na,cat,1\nb,dog,1\nc,cat,0\n", "test"),
    ],
)
def test_split_column_gives_splits(tmp_path, text, expected):
    photos = read_photos(tmp_path, text)
    assert get_labels(photos) == ["cat", "dog", "cat"]
    assert [photo.split for photo in photos.values()] == ["train", "train", expected]


@pytest.mark.parametrize(
    "text",
    [
        "test/1.jpg,dog\ntrain/1.jpg,cat\ntrain/2.jpg,dog\n",
        "1,dog,test\n1,cat,train\n2,dog,train\n",
    ],
)
def test_namesakes_in_split_directories_are_told_apart(tmp_path, text):
    photos = read_photos(tmp_path, text, ["test/1.jpg", "train/1.jpg", "train/2.jpg"])
    actual = [(photo.label, photo.split) for photo in photos.values()]
    assert actual == [("dog", "test"), ("cat", "train"), ("dog", "train")]


def test_train_csv_describes_the_training_directory(tmp_path):
    photos = read_photos(
        tmp_path, "1,cat\n2,dog\n", ["test/1.jpg", "train/1.jpg", "train/2.jpg"], "train.csv"
    )
    assert get_labels(photos) == [None, "cat", "dog"]


def test_missing_file_does_not_take_a_namesake_from_another_directory(tmp_path):
    text = "train/1.jpg,cat\ntrain/2.jpg,dog\ntrain/3.jpg,dog\n"
    photos = read_photos(tmp_path, text, ["test/3.jpg", "train/1.jpg", "train/2.jpg"])
    assert get_labels(photos) == [None, "cat", "dog", None]


def test_subdirectory_takes_only_its_own_rows(tmp_path):
    text = "train/1.jpg,cat\ntrain/2.jpg,dog\ntest/1.jpg,dog\n"
    directory, table_path = write_dataset(tmp_path, text, ["test/1.jpg", "train/1.jpg", "train/2.jpg"])
    photos = find_photos(directory / "train", labels=table_path)
    assert [(photo.path.name, photo.label) for photo in photos if photo.label] == [
        ("1.jpg", "cat"),
        ("2.jpg", "dog"),
    ]


@pytest.mark.parametrize("header", ["", "picture,kind\n"])
def test_every_unused_row_and_file_has_a_reason(tmp_path, header):
    photos = read_photos(tmp_path, header + "gone,cat\na,cat\nb,dog\nc,\n", [*FILES, "extra.jpg"])
    first_line = 1 + header.count("\n")
    assert {name: photo.skip_reason for name, photo in photos.items() if not photo.label} == {
        "extra.jpg": "not listed in labels.csv",
        "gone": f"no such file, listed on line {first_line} of labels.csv",
        "images/c.jpg": f"no label on line {first_line + 3} of labels.csv",
    }


TWO_TASKS = "a.jpg  1.0  mono\nb.jpg  0.0  mono\nc.jpg  0.0  poly\n"


@pytest.mark.parametrize(
    "text, label_column, expected",
    [
        (TWO_TASKS, 2, ["1", "0", "0"]),
        (TWO_TASKS, "3", ["mono", "mono", "poly"]),
        ("file,label,Cell type\na,1,mono\nb,0,mono\nc,0,poly\n", "cell type", ["mono", "mono", "poly"]),
    ],
)
def test_label_column_selects_by_name_or_number(tmp_path, text, label_column, expected):
    assert get_labels(read_photos(tmp_path, text, label_column=label_column)) == expected


def test_label_column_must_exist(tmp_path):
    with pytest.raises(TutlibError, match="one of column 2, column 3, got 'kind'"):
        read_photos(tmp_path, TWO_TASKS, label_column="kind")


@pytest.mark.parametrize(
    "text, message",
    [
        (TWO_TASKS, r"column 2 \(1, 0\); column 3 \(mono, poly\).*--label-column"),
        ("id,breed,sex\na,pug,f\nb,pug,m\nc,lab,m\n", "column 2 'breed'.*column 3 'sex'"),
        ("a,cat,2024\nb,dog,2024\nc,fox,2024\n", "2 columns could hold the labels"),
        ("x,y,label\na,b,cat\nb,c,dog\nc,a,cat\n", "column 1 'x' and column 2 'y' both name files"),
        ("a,cat\nb,dog\nA.jpg,dog\n", "a.jpg has two labels, 'cat' and 'dog', on lines 1 and 3"),
        ("a,cat,train\nb,dog,train\na,cat,test\n", "a.jpg is in two splits"),
        ("id,y,split\na,cat,train\nb,dog,trian\n", "got 'trian' on line 3"),
        ("id,cat,dog\na,1,0\nb,0,1\nc,1,1\n", "line 4 marks 2 of the one-hot columns cat, dog"),
        ("id,y\na,cat\nb,dog,fox\nc,cat\n", "line 3 has 3 cells"),
        ("a 1 cat\nb 2 sea lion\nc 3 cat\n", "line 2 has 4 whitespace-separated cells"),
        ('a,cat\nb,"dog\nc,cat\n', "line 2 spans several lines"),
        ("a,cat\nb,dog\nx,cat\ny,dog\nz,dog\n", "3 of its 5 files are not in .*'x', 'y', 'z'"),
        ("x.jpg,cat\ny.jpg,dog\n", "'x.jpg,cat'.*images/a.jpg"),
        ("a.jpg\nb.jpg\n", "both the name of a file .* and a label"),
        ("a,\nb,\n", "but no labels"),
        ("a,cat\nb,cat\n", "only one class, 'cat'"),
        ("\n", "it is empty"),
        ("a,cat\nb,café\n".encode("cp1252"), "line 2 is not UTF-8"),
        ("a,cat\nb,dog\n".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_bad_table_is_refused(tmp_path, text, message):
    with pytest.raises(TutlibError, match=f"labels.csv: .*{message}"):
        read_photos(tmp_path, text)


def test_name_of_several_files_is_refused(tmp_path):
    with pytest.raises(TutlibError, match="'a' on line 1 matches 2 files: images/a.jpg, masks/a.png"):
        read_photos(tmp_path, "a,cat\nb,dog\n", [*FILES, "masks/a.png"])


def test_measurements_are_not_taken_for_labels(tmp_path):
    names = [f"{index}.jpg" for index in range(20)]
    text = "".join(f"{index}.jpg,{index}.5\n" for index in range(20))
    with pytest.raises(TutlibError, match=r"column 2 \(0.5, 1.5, .*differs for every file"):
        read_photos(tmp_path, text, names)


def test_spreadsheet_is_refused(tmp_path):
    with pytest.raises(TutlibError, match=r"\.xlsx files are not read. Save it as \"CSV"):
        read_photos(tmp_path, b"PK\3\4", table_name="labels.xlsx")


def test_oversized_table_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 11)
    with pytest.raises(TutlibError, match="has 12 bytes, and the limit is 11"):
        read_photos(tmp_path, "a,cat\nb,dog\n")


def test_missing_table_is_refused(tmp_path):
    directory, _ = write_dataset(tmp_path, "")
    with pytest.raises(TutlibError, match="there is no file .*other.csv"):
        find_photos(directory, labels=tmp_path / "other.csv")


def test_scoring_accepts_one_class_in_a_test_split(tmp_path):
    directory, table_path = write_dataset(tmp_path, "a,cat,test\nb,cat,test\nc,Cat,test\n")
    photos = find_labeled_images(directory, table_path)
    assert [(photo.label, photo.split) for photo in photos] == [("cat", "test")] * 3
