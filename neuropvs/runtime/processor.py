"""The processor that kernels are compiled for when they must run on other machines."""

from functools import cache

from llvmlite import binding

X86_64_V3 = ("avx", "avx2", "bmi", "bmi2", "cx16", "f16c", "fma", "lzcnt", "movbe", "popcnt", "sahf", "sse4.2", "xsave")


@cache
def portable_processor() -> str:
    """LLVM's name for a wide family that this machine belongs to. Nearly every x86 server has AVX2 and FMA."""
    try:
        features = binding.get_host_cpu_features()
    except RuntimeError:
        return "generic"
    return "x86-64-v3" if all(features.get(name) for name in X86_64_V3) else "generic"
