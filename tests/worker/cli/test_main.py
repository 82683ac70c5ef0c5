import subprocess
import sys


def test_the_command_line_starts_without_importing_a_heavy_library():
    libraries = {"celery", "pydicom", "sqlalchemy", "torch"}
    script = f"import sys, worker.cli.main; print(*{libraries} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
