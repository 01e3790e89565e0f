"""confine.py PROFILE PROGRAM [ARGUMENT]...: runs a program under a seccomp profile in Docker's format."""

import ctypes
import json
import os
import sys

ALLOW, ERRNO, MASKED_EQ = 0x7FFF0000, 0x00050000, 7


class Comparison(ctypes.Structure):
    _fields_ = (
        ("index", ctypes.c_uint),
        ("op", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


with open(sys.argv[1]) as file:
    profile = json.load(file)
assert profile["defaultAction"] == "SCMP_ACT_ERRNO"

seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
context = ctypes.c_void_p(seccomp.seccomp_init(ERRNO | profile["defaultErrnoRet"]))
for rule in profile["syscalls"]:
    arguments = rule.get("args", [])
    assert rule["action"] == "SCMP_ACT_ALLOW" and all(it["op"] == "SCMP_CMP_MASKED_EQ" for it in arguments)
    comparisons = (Comparison * len(arguments))(
        *(Comparison(it["index"], MASKED_EQ, it["value"], it["valueTwo"]) for it in arguments)
    )
    for name in rule["names"]:
        number = seccomp.seccomp_syscall_resolve_name(name.encode())
        assert seccomp.seccomp_rule_add_array(context, ALLOW, number, len(arguments), comparisons) == 0, name
assert seccomp.seccomp_load(context) == 0
os.execv(sys.argv[2], sys.argv[2:])
