"""From a spec to cells to an xarray dataset, and the store that keeps them."""
