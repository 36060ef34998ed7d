"""cwltool's log, which this plugin also writes to, so that --quiet and --debug apply."""

import logging

logger = logging.getLogger("cwltool")
