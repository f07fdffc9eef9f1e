"""`python -m thetahat` is the same as `thetahat`."""

from thetahat.cli.main import main

raise SystemExit(main())
