from turnlog.cli import process

MAPS = """\
00400000-00a00000 rw-p 00000000 fe:00 7    /opt/a library.so
01100000-01700000 rw-p 00000000 00:00 0    [heap]
02000000-02400000 rw-p 00000000 00:00 0
03100000-03300000 rw-p 00000000 00:00 0
04000000-04400000 ---p 00000000 00:00 0
05000000-05400000 rw-s 00000000 00:00 0
06000000-06400000 rw-p 00000000 00:00 0    [stack]
"""


def test_only_whole_huge_pages_of_the_heap_are_moved():
    assert list(process.heap_ranges(MAPS)) == [(0x1200000, 0x400000), (0x2000000, 0x400000)]


def test_a_system_that_has_no_huge_pages_or_forbids_them_is_not_asked(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(process, "HUGE_PAGE_SETTING", setting := tmp_path / "enabled")
    monkeypatch.setattr(process.ctypes, "CDLL", asked.append)
    process.move_to_huge_pages()
    setting.write_text("always madvise [never]")
    process.move_to_huge_pages()
    assert asked == []
