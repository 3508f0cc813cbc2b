"""What goes into the scheduler and what comes out of it. Times are Unix nanoseconds.

The names of these classes and of their fields are a stored format: recordings hold them.
"""

from corral_core.messages.constraints import *  # noqa: F403
from corral_core.messages.effects import *  # noqa: F403
from corral_core.messages.inputs import *  # noqa: F403
from corral_core.messages.traits import *  # noqa: F403
