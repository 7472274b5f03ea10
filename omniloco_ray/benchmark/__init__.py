"""The measurements of `omniloco bench`, and their baselines."""
