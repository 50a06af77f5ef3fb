"""Empty modules for what SGLang imports, but does not use for a text model on a CPU.

Their real builds need CUDA. `make_venv.sh` has every Python process in its venv load this file.
"""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

ABSENT = {"torchvision", "vllm"}


class _Nothing(type):
    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return _Nothing(f"{cls.__name__}.{name}", (), {})

    def __call__(cls, *arguments, **options):
        return None


class _Module(ModuleType):
    def __getattr__(self, name):
        return getattr(_Nothing(self.__name__, (), {}), name)


class _Finder:
    def find_spec(self, name, path=None, target=None):
        package = name.partition(".")[0]
        if package not in ABSENT:
            return None
        # Libraries that only ask whether it is installed must still hear no.
        if package == name and sys._getframe(2).f_code.co_name != "_find_and_load_unlocked":
            return None
        return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return _Module(spec.name)

    def exec_module(self, module):
        pass


sys.meta_path.append(_Finder())
