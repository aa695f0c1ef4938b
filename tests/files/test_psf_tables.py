import numpy as np
import pytest

from vbdeblur.errors import UsageError
from vbdeblur.files.psf import psf

KERNEL = np.array([[0.5, 1, 0], [2, 4, 1.5]]) / 9


def read(tmp_path, text):
    path = tmp_path / "kernel.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return psf(str(path))


@pytest.mark.parametrize(
    "text",
    [
        "0.5,1,0\n2,4,1.5",
        "\ufeff0,5;1;0\r\n2;4;1,5\r\n\r\n",
        "# measured; by me, today\n0.5\t1\t0  # top\n2\t4\t1.5\n",
        "0,5\t1\t0\n2\t4\t1,5\n",
        " .5   1. 0\n\n2e0 +4 15E-1\n",
        "0,5 1 0\r2 4 1,5\r",
        "0.5, 1, 0,\n2, 4, 1.5,\n,,,\n",
        '"0,5","1","0"\n"2","4","1,5"',
        '"0.5", "1", "0"\n"2", "4", "1.5"',
        "Kernel, lens 2\nleft,middle,right\n0.5,1,0\n2,4,1.5",
        "sep=;\n;;;\n;0.5;1;0\n;2;4;1.5",
        "[[0.5, 1, 0],\n [2, 4, 1.5]]",
        '"# quoted, all of it"\n" 0.5"," 1"," 0"\n" 2"," 4"," 1.5"',
        "[[0.5, 1, 0], [2, 4, 1.5]]",
        "array([[0.5, 1,\n  0],\n [2, 4,\n  1.5]])",
        "[0.5 1 0; 2 4 1.5];",
        "[0.5, 1, 0;\n 2, 4, 1.5]",
        "```csv\n0.5,1,0\n2,4,1.5\n```",
        "Pixel [µm]\n0,5;1;0\n2;4;1,5".encode("cp1252"),
        "1/2 1 0\n2 4 3/2",
        "50%,100%,0%\n200%,400%,150%",
        "50 %;100 %;0 %\n200 %;400 %;150 %",
    ],
)
def test_the_ways_people_write_one_table(tmp_path, text):
    assert read(tmp_path, text) == pytest.approx(KERNEL)


def test_a_row_is_horizontal_and_a_column_vertical(tmp_path):
    assert read(tmp_path, "1,2,1").shape == (1, 3) and read(tmp_path, "1\n2\n1").shape == (3, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no row of numbers"),
        ("1,2,1\n2,4\n1,2,1", "line 2 has 2 of 3"),
        ("1,,1\n2,4,2", "line 1 has 2 of 3"),
        ("1\t2\t\n\t4\t2", "line 1 has 2 of 3"),
        ("1,2,1\n2,four,2", "'four' on line 2"),
        ("l,2,1\n2,4,2", "'l' on line 1"),
        ("x,2\n2,4\n1,1", "'x' on line 1"),
        ("1,2\n2,4\nTotal,9", "'Total' on line 3"),
        ("#DIV/0!,2\n2,4", "#DIV/0! on line 1"),
        ("1,2\n#N/A,4", "#N/A on line 2"),
        ("1,nan\n2,4", "'nan' on line 1"),
        ("512;1.024;512", "thousands"),
        ("512\t1,024\t512", "thousands"),
        ("0,5;1.5", "decimal comma"),
        ("0,25\n0,5\n0,25", "one column"),
        ("0,1,2\n1,2,1\n2,4,2\n1,2,1", "labels"),
        ("1,1,2,1\n2,2,4,2\n3,1,2,1", "labels"),
        ("[[[1, 2], [3, 4]], [[1, 2], [3, 4]]]", "stack"),
        ("[[1, 2], [3, 4], [5, 6", "brackets"),
        ("[[1, 2], [3]]", "has 1 of 2"),
        ("1 1\n1 1\n\n2 2\n2 2\n\n1 1\n1 1", "planes"),
        ("1,2\n3,4".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_place(tmp_path, text, cause):
    with pytest.raises(UsageError, match=f"kernel.csv.*{cause}"):
        read(tmp_path, text)
