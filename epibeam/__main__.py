from epibeam.cli import main

raise SystemExit(main())
