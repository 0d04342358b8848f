"""Reading the compiler's stages. `tests/tracking/test_cost.py` has the real compiler."""

from roofproof.sanitizer.dropped_loads import dropped_loads


def test_a_load_that_the_compiler_moves_to_another_line_is_not_dropped(tmp_path):
    (file := tmp_path / "mine.py").write_text("a = load()\nb = load()\nc = where(b)\n")

    def loads_on(*lines):
        loads = [f"%{n} = tt.load %p : f32 loc(#loc{n})" for n in lines]
        return "\n".join(loads + [f'#loc{n} = loc("{file}":{n}:4)' for n in lines])

    assert dropped_loads({"source": loads_on(1, 2), "ttir": loads_on(1)}) == ((str(file), 2),)
    assert dropped_loads({"source": loads_on(1, 2), "ttir": loads_on(1, 3)}) == ()


def test_a_path_is_read_as_the_compiler_escapes_it(tmp_path):
    (file := tmp_path / 'é\\41".py').write_text("a = load()\n")
    source = f'%1 = tt.load %p : f32 loc(#loc)\n#loc = loc("{tmp_path}/\\C3\\A9\\\\41\\22.py":1:4)'
    assert dropped_loads({"source": source, "ttir": ""}) == ((str(file), 1),)
