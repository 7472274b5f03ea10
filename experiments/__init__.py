"""Measurements that take too long for `omniloco bench`. Run them from the checkout's root."""
