"""catalogue.py OLD INCLUDE...: prints the API catalogue, from the headers under the folders.

A row of the old catalogue stays if no header has its function or enumeration: older ROCm may
export it, and some libraries' headers are in no package.
The format is described in symbols/src/catalogue.rs.
"""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clang.cindex import CursorKind, Diagnostic, Index, TypeKind

HEADERS = [
    "hip/hip_runtime_api.h",
    "hip/hip_ext.h",
    "hip/hip_gl_interop.h",
    "hip/hip_deprecated.h",
    "hip/hiprtc.h",
    "hsa/hsa.h",
    "hsa/hsa_ext_amd.h",
    "hsa/hsa_ext_image.h",
    "hsa/hsa_ext_finalize.h",
    "hsa/hsa_ven_amd_loader.h",
    "hsa/hsa_ven_amd_pc_sampling.h",
    "rocprofiler-sdk-roctx/roctx.h",
    "rocjpeg/rocjpeg.h",
    "rocdecode/rocdecode.h",
    "rocdecode/rocparser.h",
    "rocdecode/roc_bitstream_reader.h",
    "rccl/rccl.h",
    "rocblas/rocblas.h",
    "hipblas/hipblas.h",
    "hipblaslt/hipblaslt.h",
]
# These are exported for the compiler and for tracers, and no installed header declares them.
UNDECLARED = """
extern "C" {
void **__hipRegisterFatBinary(const void *data);
void __hipUnregisterFatBinary(const void *modules);
void __hipRegisterFunction(const void *modules, const void *hostFunction);
void __hipRegisterVar(const void *modules, const void *var);
void __hipRegisterManagedVar(const void *hipModule, const void *pointer);
void __hipRegisterSurface(const void *modules, const void *var);
void __hipRegisterTexture(const void *modules, const void *var);
const char *hipGetCmdName(unsigned op);
void hipRegisterTracerCallback(int (*function)());
void roctxRegisterTracerCallback(int (*function)());
unsigned roctx_version_major();
unsigned roctx_version_minor();
}
"""
API = re.compile(r"(__)?hip[A-Z]|hiprtc|hsa_|roctx|rocJpeg|rocDec|nccl|msccl")
# Of the BLAS libraries, only matrix products are listed, each with only these of its arguments.
PRODUCT = re.compile(
    r"rocblas_[hsdcz]?gem[mv](_strided)?(_batched)?(_ex)?(_64)?"
    r"|hipblas[HSDCZ]?[gG]em[mv](Strided)?(Batched)?(Ex)?(WithFlags)?(_64)?"
)
PRODUCT_ARGUMENTS = re.compile(r"trans[AB]?|[mnk]|[ac](_t|T)ype|batch(_c|C)ount")
HIPBLASLT_ARGUMENTS = {
    "hipblasLtMatmul": re.compile(r"[AD]desc|stream"),
    "hipblasLtMatrixLayoutCreate": re.compile(r"matLayout|type|rows|cols"),
    "hipblasLtMatrixLayoutSetAttribute": re.compile(r"matLayout|attr|buf"),
    "hipblasLtMatrixLayoutDestroy": re.compile(r"matLayout"),
}
CHATTY = re.compile(
    r"__hipP(ush|op)CallConfiguration|hip(Get|Peek|ExtGet)(At)?LastError|hipGetDevice(Count)?"
    r"|hipDeviceGetAttribute|hip(Drv)?GetError(Name|String)|hipStreamIsCapturing.*"
    r"|hipStreamGetCaptureInfo.*|hipThreadExchangeStreamCaptureMode|hipCtxGetCurrent"
    r"|hipDevicePrimaryCtxGetState|hipGetStreamDeviceId|hipPointerGetAttributes?|hipApiName"
    r"|hipKernelNameRef.*|hsa_(signal|queue)_load.*|hsa_system_get_info|hipblasLtMatrixLayout.*"
)
# These take a function only to store it, so nothing can be thrown through them.
ONLY_STORES_A_CALLBACK = re.compile(
    r"hsa_queue_create|hsa_amd_signal_async_handler|hsa_amd_async_function"
    r"|hsa_amd_(de)?register_.*|hsa_amd_pointer_info|hipUserObjectCreate"
)
CALLS_A_STORED_CALLBACK = {"rocDecParseVideoData"}
ARRAYS = re.compile(r"args|kernelParams|extra|stream_handles|jpeg_stream_handles|cuMask")
ROCTX_ROLES = {
    "roctxMarkA": "mark",
    "roctxRangePushA": "push",
    "roctxRangePop": "pop",
    "roctxRangeStartA": "start",
    "roctxRangeStop": "stop",
    "roctxProfilerPause": "pause",
    "roctxProfilerResume": "resume",
    "roctxNameOsThread": "name-thread",
    "roctxNameHsaAgent": "name-agent",
    "roctxNameHipDevice": "name-device",
    "roctxNameHipStream": "name-stream",
}
LAUNCH = re.compile(
    r"hip(Ext|Hcc)?(Module)?Launch(Cooperative)?Kernel(_spt)?|hipGraphLaunch(_spt)?"
    r"|hipLaunchKernelExC|hipDrvLaunchKernelEx"
)
SIGNED = {
    TypeKind.SCHAR,
    TypeKind.CHAR_S,
    TypeKind.SHORT,
    TypeKind.INT,
    TypeKind.LONG,
    TypeKind.LONGLONG,
}
UNSIGNED = {
    TypeKind.BOOL,
    TypeKind.UCHAR,
    TypeKind.USHORT,
    TypeKind.UINT,
    TypeKind.ULONG,
    TypeKind.ULONGLONG,
}
REGISTERS = 6
MAX_WORDS = 8


@dataclass
class Parameter:
    name: str
    format: str
    word: int
    pointee_bytes: int = 0

    def words(self) -> int:
        return 2 if self.format == "dim3" else 1

    def rank(self) -> int:
        """Lower is kept first when a function has more arguments than a record has room for."""
        if self.format == "stream" or self.name == "f":
            return 0
        if self.format != "address":
            return 1
        return 3 if ARRAYS.fullmatch(self.name) else 2

    def __str__(self) -> str:
        through = f"*{self.pointee_bytes}" if self.pointee_bytes else ""
        return f"{self.name}:{self.format}@{self.word}{through}"


def blas_arguments(function: str) -> re.Pattern[str] | None:
    return PRODUCT_ARGUMENTS if PRODUCT.fullmatch(function) else HIPBLASLT_ARGUMENTS.get(function)


class Catalogue:
    def __init__(self) -> None:
        self.functions: dict[str, str] = {}
        self.enumerations: dict[str, str] = {}

    def format_of(self, declared: Any) -> str | None:
        kind = declared.get_canonical()
        if kind.spelling.endswith("ihipStream_t *"):
            return "stream"
        if kind.kind in (TypeKind.POINTER, TypeKind.INCOMPLETEARRAY, TypeKind.CONSTANTARRAY):
            return "address"
        if kind.kind in SIGNED | UNSIGNED:
            return f"{'i' if kind.kind in SIGNED else 'u'}{kind.get_size() * 8}"
        if kind.kind == TypeKind.ENUM:
            name = str(kind.spelling).split()[-1]
            values: dict[int, str] = {}
            for value in kind.get_declaration().get_children():
                if value.kind == CursorKind.ENUM_CONSTANT_DECL:
                    values.setdefault((value.enum_value + 2**31) % 2**32 - 2**31, value.spelling)
            self.enumerations.setdefault(name, " ".join(f"{v}={k}" for k, v in values.items()))
            return name
        if kind.kind == TypeKind.RECORD and kind.spelling.endswith("dim3"):
            return "dim3"
        if kind.kind == TypeKind.RECORD and kind.get_size() == 8:
            return "address"
        return None

    def parameter(self, name: str, declared: Any, word: int) -> Parameter | None:
        kind = declared.get_canonical()
        if kind.kind == TypeKind.POINTER and not ARRAYS.fullmatch(name):
            target = kind.get_pointee()
            is_output = not target.is_const_qualified() and target.kind != TypeKind.CHAR_S
            names_agent = name == "agent"
            if (
                (is_output or names_agent)
                and 0 < target.get_size() <= 8
                and (form := self.format_of(target))
            ):
                return Parameter(name, form, word, target.get_size())
        form = self.format_of(declared)
        return Parameter(name, form, word) if form else None

    def parameters(self, function: Any) -> list[Parameter]:
        """Places each argument as the System V x86-64 calling convention does."""
        result = function.result_type.get_canonical()
        register = int(result.kind == TypeKind.RECORD and result.get_size() > 16)
        stack = REGISTERS
        found = []
        for index, argument in enumerate(function.get_arguments()):
            kind = argument.type.get_canonical()
            if kind.kind in (TypeKind.FLOAT, TypeKind.DOUBLE):
                continue
            words = (kind.get_size() + 7) // 8 if kind.kind == TypeKind.RECORD else 1
            if words <= 2 and register + words <= REGISTERS:
                word, register = register, register + words
            else:
                word, stack = stack, stack + words
            found.append(self.parameter(argument.spelling or f"arg{index}", argument.type, word))
        known = [parameter for parameter in found if parameter]
        if wanted := blas_arguments(function.spelling):
            known = [parameter for parameter in known if wanted.fullmatch(parameter.name)]
        if function.spelling == "hipblasLtMatrixLayoutSetAttribute":
            # The one attribute whose value is needed, the batch count, has four bytes.
            known[-1] = Parameter("buf", "i32", known[-1].word, 4)
        while sum(parameter.words() for parameter in known) > MAX_WORDS:
            known.remove(max(reversed(known), key=Parameter.rank))
        return known

    def add(self, function: Any) -> None:
        name = function.spelling
        types = [argument.type.get_canonical() for argument in function.get_arguments()]
        takes_callback = any(t.get_pointee().kind == TypeKind.FUNCTIONPROTO for t in types)
        calls_back = takes_callback and not ONLY_STORES_A_CALLBACK.fullmatch(name)
        traits = [
            CHATTY.fullmatch(name) and "chatty",
            (calls_back or name in CALLS_A_STORED_CALLBACK) and "calls-back",
            LAUNCH.fullmatch(name) and "launch",
            ROCTX_ROLES.get(name),
        ]
        columns = [
            ",".join(str(trait) for trait in traits if trait),
            self.format_of(function.result_type),
            " ".join(map(str, self.parameters(function))),
        ]
        self.functions[name] = "\t".join(column or "-" for column in columns)

    def visit(self, scope: Any) -> None:
        for node in scope.get_children():
            if node.kind in (CursorKind.LINKAGE_SPEC, CursorKind.UNEXPOSED_DECL):
                self.visit(node)
            elif (
                node.kind == CursorKind.FUNCTION_DECL
                and (API.match(node.spelling) or blas_arguments(node.spelling))
                and not node.is_definition()
                and node.spelling not in self.functions
            ):
                self.add(node)


def parse(folder: Path) -> Any:
    builtin = subprocess.check_output(["cc", "-print-file-name=include"], text=True).strip()
    source = "".join(f"#include <{name}>\n" for name in HEADERS if (folder / name).exists())
    flags = ["-std=c++17", "-D__HIP_PLATFORM_AMD__", f"-I{folder}", f"-isystem{builtin}"]
    unit = Index.create().parse("api.cpp", flags, [("api.cpp", source + UNDECLARED)])
    for problem in unit.diagnostics:
        if problem.severity >= Diagnostic.Fatal:
            sys.exit(str(problem))
    return unit.cursor


def main() -> None:
    catalogue = Catalogue()
    for folder in sys.argv[2:]:
        catalogue.visit(parse(Path(folder)))
    for line in Path(sys.argv[1]).read_text().splitlines():
        kind, name, row = line.split("\t", 2)
        (catalogue.functions if kind == "fn" else catalogue.enumerations).setdefault(name, row)
    for kind, rows in [("enum", catalogue.enumerations), ("fn", catalogue.functions)]:
        for name, row in sorted(rows.items()):
            print(kind, name, row, sep="\t")


if __name__ == "__main__":
    main()
