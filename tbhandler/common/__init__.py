"""What every layer uses: errors and warnings, paths, and checks of plain values."""
