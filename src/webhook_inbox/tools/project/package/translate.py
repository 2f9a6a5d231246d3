"""Prints a packaged SAM template as plain CloudFormation. This script runs under a Python with SAM's translator."""

import json
import sys
from pathlib import Path

from samtranslator.model.exceptions import InvalidDocumentException  # type: ignore[import-not-found]
from samtranslator.translator.transform import transform  # type: ignore[import-not-found]


class _NoLookup:
    """Stands in for the lookup of managed policies in IAM. The translator has its own list of their names."""

    def load(self) -> dict[str, str]:
        return {}


if __name__ == "__main__":
    template = json.loads(Path(sys.argv[1]).read_bytes())
    parameters = template["Parameters"]
    # The parameter has no default in template.yaml, so that `sam deploy` must pass it. A parent stack need not.
    parameters["Environment"].setdefault("Default", "default")
    # Defaults are hidden from the translator, which would write some of them in place of the parameter's references.
    template["Parameters"] = {name: {"Type": declared["Type"]} for name, declared in parameters.items()}
    try:
        print(json.dumps(transform(template, {}, _NoLookup()) | {"Parameters": parameters}, indent=1))
    except InvalidDocumentException as error:
        sys.exit("\n".join(cause.message for cause in error.causes))
