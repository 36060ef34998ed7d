"""What each attempt uses: cores, memory and cards."""
