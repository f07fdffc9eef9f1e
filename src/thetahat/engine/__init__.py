"""Expression graphs, their derivatives, compiled kernels and the solver. Knows no statistics."""

from thetahat.engine import tracing

tracing.install()
