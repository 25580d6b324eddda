"""Scientific arrays, through their own libraries: xarray, AnnData and volumes."""
