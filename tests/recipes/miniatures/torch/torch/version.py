from typing import Optional

__version__ = "2.14.1+cu130"
cuda: Optional[str] = "13.0"  # noqa: UP045
