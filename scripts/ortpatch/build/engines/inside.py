"""A container's entry point: makes the call that `Container.call` asks for, and writes down how it went."""

import importlib
import json
import sys
from pathlib import Path

from ortpatch.build.options import Options
from ortpatch.errors import BuildError, OrtpatchError
from ortpatch.files import write_json


def main(exchange: Path) -> None:
    module, function, options, arguments = json.loads((exchange / "request.json").read_bytes())
    try:
        reply = {"value": getattr(importlib.import_module(module), function)(Options.from_json(options), *arguments)}
    except OrtpatchError as error:
        reply = {"error": str(error), "status": error.exit_status}
    except OSError as error:
        reply = {"error": str(error), "status": BuildError.exit_status}
    write_json(exchange / "reply.json", reply)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
