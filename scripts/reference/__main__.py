"""Write docs/reference/ from the code: python -m scripts.reference"""

from . import FOLDER, pages

FOLDER.mkdir(exist_ok=True)
for name, text in pages().items():
    (FOLDER / name).write_text(text, encoding="utf-8")
