import gzip

import h5py
import numpy as np
import pytest

import mpimr

BIG = 2**64 - 1


@pytest.fixture(autouse=True, params=["python", "arrow"])
def parsers(request, monkeypatch):
    if request.param == "arrow":
        monkeypatch.setattr("mpimr.io.tables.arrow.MIN_CSV_BYTES", 1)


def read(path, partitions=1, **options):
    """The ids, and the links with their ids and perhaps their weights."""

    def main(mr):
        data = mr.cache(mpimr.io.graph(path, **options), partitions=partitions)
        sources, targets, *weights = map(np.concatenate, zip(*data.collect(), strict=True))
        columns = data.ids[sources], data.ids[targets], *weights
        return data.ids.tolist(), list(zip(*(column.tolist() for column in columns), strict=True))

    return mpimr.run(main, workers=0)


@pytest.mark.parametrize("partitions", [1, 3, 100])
@pytest.mark.parametrize(
    "content",
    [
        f"# Nodes: 3\n# FromNodeId\tToNodeId\n7\t{BIG}\t1.5\r\n\r\n{BIG}\t0\t2\r\n0\t7\t0\r\n",
        f"% KONECT\n  7   {BIG} 1.5 \n{BIG} 0\t2\n# among them\n0 007 0",
        f"\ufeffA graph\n\nvon;nach;w\r7;{BIG};1,5\r{BIG};0;2\r;;\r0;7;0\r",
        f'"weight","Target","type","Source"\n1.5,"{BIG}",x,7\n2,0,"y,z",{BIG}\n0,7,,0\n',
        f",a,b,c\n0,7,{BIG},1.5\n1,{BIG},0,2\n2,0,7,0\n",
        f"7.0,{BIG},1.5,\n{BIG},0.000000000000000000e+00,2,\n0,7.000000000000000000e+00,0,\n",
        f'"from" "to" "w"\n"1" 7 {BIG} 1.5\n"2" {BIG} 0 2\n"3" 0 7 0\n',
        f"7 {BIG} {{'weight': 1.5, 'a': 'b'}}\n{BIG} 0 {{'weight': 2}}\n0 7 {{'a': 1, 'weight': 0}}\n",
    ],
    ids=["snap", "blanks", "german", "named columns", "pandas", "floats", "R", "networkx"],
)
def test_edge_lists(write, content, partitions):
    links = [(7, BIG, 1.5), (BIG, 0, 2), (0, 7, 0)]
    for encoded in content.encode(), gzip.compress(content.lstrip("\ufeff").encode("utf-16")):
        assert read(write(encoded), partitions, weighted=True) == ([0, 7, BIG], links)
    assert read(write(encoded), partitions)[1] == [link[:2] for link in links]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('from,to\nJon Snow,Zoë\nZoë,"7"\n', {}),
        ("Jon Snow\tZoë\nZoë\t7\n", {}),
        ('"Jon Snow" Zoë\nZoë 7\n', {}),
        ("who,whom\nJon Snow, Zoë\nZoë,7\n", {"header": True}),
        ("when,whom,who\n1,Zoë,Jon Snow\n2,7,Zoë\n", {"columns": ["who", "whom"]}),
        ("who;whom;times\nJon Snow;Zoë;3\nZoë;7;1\n".encode("cp1252"), {}),
    ],
)
def test_names(write, content, options):
    assert read(write(content), 2, **options) == (
        ["7", "Jon Snow", "Zoë"],
        [("Jon Snow", "Zoë"), ("Zoë", "7")],
    )


def test_adjacency_lists_and_vertices(write):
    for content in (
        "1 2 3\n4\n3 3 1\n",
        "1: 2 3\n4:\n3 : 3 1",
        "1: 2, 3\n4\n3:3,1",
        "1,2,3\n4,,\n3,3,1\n",
        "1\t2 3\n4\n3\t3 1\n",
    ):
        assert read(write(content), 3, format="adjacency") == ([1, 2, 3, 4], [(1, 2), (1, 3), (3, 3), (3, 1)])
    ids, links = read(write("1 2\n2 2\n"), undirected=True, vertices=write(",id\n0,9\n1,1\n", "vertices"))
    assert (ids, links) == ([1, 2, 9], [(1, 2), (2, 2), (2, 1)])
    assert read(write("01 1\n"), names=True, vertices=write("New York\n", "vertices"))[0] == [
        "01",
        "1",
        "New York",
    ]


def test_names_that_look_like_something_else(write):
    assert len(read(write("node3 node4\nnode1 node2\nnode2 node3\n"))[1]) == 3
    assert read(write("from,to\n#ai,#ml\n# a comment, here\nbob,#ai\n"))[1] == [
        ("#ai", "#ml"),
        ("bob", "#ai"),
    ]
    assert read(write("a: b c, d\nd: a, a\n"), format="adjacency")[0] == ["a", "b c", "d"]


@pytest.mark.parametrize("last", ["bob,#ai", "#bob,#ai"])
def test_links_at_the_top_that_look_like_comments(write, capsys, last):
    path = write(f"# tags, by day\n#ai,#ml\n#ml,#ai\n{last}\n")
    for partitions in 1, 9:
        links = read(path, partitions, header=False)[1]
        assert links == [("#ai", "#ml"), ("#ml", "#ai"), tuple(last.split(","))]
    assert "comment" not in capsys.readouterr().err
    read([path, write("a,b\n", "more")])
    assert (
        f"{path}, line 2: taken as a comment; if it is a link, give header=False" in capsys.readouterr().err
    )


def test_weights_of_vertices(write, tmp_path):
    np.save(tmp_path / "a.npy", [[3, 1], [1, 5]])
    for path in write(",id,label,weight\n0,3,7,1\n1,1,7,5\n"), tmp_path / "a.npy":
        assert mpimr.io.vertex_weights(path) == {3: 1, 1: 5}
    assert mpimr.io.vertex_weights(write("ann 3\nbob 0.5\n")) == {"ann": 3, "bob": 0.5}


def test_matrix_market(write):
    path = write("%%MatrixMarket matrix coordinate real symmetric\n% a comment\n\n4 4 2\n2 1 .5\n3 3 2\n")
    for partitions in 1, 40:
        ids, links = read(path, partitions, weighted=True)
        assert (ids, sorted(links)) == ([1, 2, 3, 4], [(1, 2, 0.5), (2, 1, 0.5), (3, 3, 2)])


def test_arrays(tmp_path):
    links = [(BIG, 2**53 + 1), (3, BIG)]
    np.save(tmp_path / "a.npy", np.array(links, np.uint64))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["edges"] = np.array(
            [(0.5, b, a) for a, b in links], [("weight", "f4"), ("dst", "u8"), ("src", "u8")]
        )
    assert read(tmp_path / "a.npy", 3)[1] == links
    assert read(tmp_path / "a.h5", weighted=True)[1] == [(*link, 0.5) for link in links]
    for array, message in (
        ([[1, -2]], "-2 is not an id"),
        ([[1, 2.0**53]], "stored exactly"),
        (np.ones((2, 9)), "transpose"),
    ):
        np.save(tmp_path / "a.npy", array)
        with pytest.raises(mpimr.InputError, match=message):
            read(tmp_path / "a.npy")


ROWS = "1 2 1\n" * 300
MARKET = "%%MatrixMarket matrix coordinate pattern general\n"


@pytest.mark.parametrize("partitions", [1, 9])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{ROWS}3 x 1\n", "line 301: 'x' is not an id.*names=True"),
        (f"1 2 1\n3 0x1F 1\n{ROWS}", "line 2: '0x1F' is not an id"),
        (f"{ROWS}3 {BIG + 1} 1\n", "line 301: '18446744073709551616' is not an id"),
        (f"{ROWS}3 1.23E+15 1\n", "line 301: '1.23E.15' is not an id"),
        (f"{ROWS}3 4 -1\n", "line 301: '-1' is not a weight"),
        (f"{ROWS}3 4 nan\n", "line 301: 'nan' is not a weight"),
        (f"{ROWS}3", "line 301: ragged row: 1 field, not 3"),
        ("1 2 3\n2 3\n3 1 2\n", 'line 2: .*format="adjacency"'),
        ("a b c d\nb c\nc a d\n", 'line 2: .*format="adjacency"'),
        ("0 1 0 1 1\n" * 5, "A dense matrix is not read"),
        (f"{ROWS}#DIV/0! 4 1\n", "line 301: '#DIV/0!' is not an id"),
        ("1 2\n", "too few for a weight"),
        ("# nothing\n", "the graph has 0 vertices"),
        (f"{MARKET}3 3 2\n1 2\n", "announces 2 entries, but has 1"),
        (f"{MARKET}3 3 1\n1 4\n", "line 3: 4 lies outside"),
        (f"{MARKET}3 4 1\n1 2\n", "is square"),
    ],
    ids=lambda value: value[-18:] if isinstance(value, str) else None,
)
def test_faults(write, content, message, partitions):
    with pytest.raises(mpimr.InputError, match=message):
        read(write(content), partitions, weighted=True)


@pytest.mark.slow(after=2)
@pytest.mark.parametrize("delimiter", ",;\t ")
def test_line_breaks_within_quotes_at_any_split(write, delimiter):
    rows = [["from", "to", '"a\nnote"'], ["a", '"b\nc"', '"x,y,z\n# u;v;w\n\n1 2 ""3"""'], ['5"', "a", "x"]]
    path = write("".join(delimiter.join(row) + "\n" for row in [*rows, ['# an odd "'], *rows[1:]]).encode())
    for partitions in range(1, 60):
        assert read(path, partitions)[1] == [("a", "b\nc"), ('5"', "a")] * 2


def test_an_accent_of_windows_far_down(write):
    path = write(("a,b\n" * 20_000 + "é,è\n").encode("cp1252"))
    assert read(path, 3, header=False)[0] == ["a", "b", "è", "é"]


def test_what_could_be_misread(write):
    body = "matrix coordinate pattern general\n3 3 1\n1 2\n"
    assert read(write(f"\n%MatrixMarket {body}")) == ([1, 2, 3], [(1, 2)])
    assert mpimr.io.table(write(f"\n%MatrixMarket {body}")).read().tolist() == [[0, 1, 0], [0] * 3, [0] * 3]
    assert read(write("from,to\nEU,NA\n"), names=True)[1] == [("EU", "NA")]
    assert read(write("1.000 2.000\n"))[1] == [(1, 2)]
    for content, name, message in [
        ("1 2\n2 1.000\n", "a.txt", "line 2: the point in '1.000' may mark thousands"),
        ("from,to\na,b\nb,NA\n", "a.txt", "line 3: 'NA' may be a missing id.* names=True"),
        ("from,to\na,b\nfrom,to\nb,c\n", "a.txt", "line 3: repeats the header"),
        ("3 3 1\n1 2 1\n", "a.mtx", "give header=True if it starts with a line of sizes"),
        ("1,2,1\n2,3,\n3,1,1\n", "a.csv", "line 2: "),
    ]:
        with pytest.raises(mpimr.InputError, match=message):
            read(write(content, name), weighted=name == "a.csv")
