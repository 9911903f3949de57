"""All the code that runs inside a runtime, beside the build.

It uses only the standard library, and runs on Python 3.6, because old images have nothing else.
The folder is copied into containers under another name, so imports within it are relative.
"""

import os

START_SCRIPT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "start.py")
