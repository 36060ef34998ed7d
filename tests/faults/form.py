"""How long the campaign is. TASKBERTH_TEST_CAMPAIGN is `full`, or a number of rounds."""

import os

_ASKED = os.environ.get("TASKBERTH_TEST_CAMPAIGN", "")
IS_SHORT = not _ASKED
ROUNDS = 3 if _ASKED == "full" else int(_ASKED or 1)
