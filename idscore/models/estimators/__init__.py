"""One module per estimator, named in specs by its file stem. See ../base.py for the interface."""
