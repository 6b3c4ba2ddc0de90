"""The computation behind each function of `sinc.tl`, on arrays and typed results."""
