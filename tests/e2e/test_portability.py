"""Quick signs that the source still builds elsewhere. tests/install has the real trials."""

import re
import subprocess

from harness import BUILD, ENV, ROOT

# Before 2.33 these were inline wrappers, so glibc has no older symbol of these names.
ONCE_INLINE = {"stat", "fstat", "lstat", "fstatat", "mknod", "mknodat"}


def glibc_symbols(path):
    """Each versioned name that the file defines or uses, with glibc's minor version."""
    table = subprocess.check_output(["objdump", "-T", path], text=True)
    return [(name, int(minor)) for minor, name in re.findall(r"GLIBC_2\.(\d+)\S* +(\S+)", table)]


def test_no_program_calls_what_glibc_2_28_lacks():
    """A function that glibc only moved or changed later still has its old version too."""
    libc, libm = (subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
                  for name in ("libc.so.6", "libm.so.6"))
    known = glibc_symbols(libc) + glibc_symbols(libm)
    new = {name for name, _ in known} - {name for name, minor in known if minor <= 28} - ONCE_INLINE
    assert {"closefrom", "pthread_cond_clockwait"} <= new

    # The objects, because the sanitizers hide which of a program's calls go to glibc.
    objects = [path for top in ("agent", "aggregator", "client", "common")
               for path in (BUILD / top).rglob("*.o")]
    calls = subprocess.check_output(["nm", "-uA", *objects], text=True).splitlines()
    assert len(calls) > 1000
    assert [call for call in calls if call.split()[-1] in new and " __isoc23_" not in call] == []


def test_the_agent_alone_needs_none_of_the_other_programs_libraries(tmp_path):
    subprocess.run(["cmake", "-S", ROOT, "-B", tmp_path, "-G", "Ninja", "-DGPUROLL_AGENT_ONLY=ON"],
                   env=ENV, check=True, capture_output=True)
    rules = (tmp_path / "build.ninja").read_text()
    assert re.findall(r"(?m)^build bin/(\S+):", rules) == ["gpuroll-agent"]
    cache = (tmp_path / "CMakeCache.txt").read_text()
    asked = re.findall(r"(?m)^__pkg_config_checked_(\w+):", cache)
    assert set(asked) == {"czmq", "jansson", "libconfig", "protobuf_c", "xxhash", "zmq"}
