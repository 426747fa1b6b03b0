"""Reading pictures, video and masks, drawing marks, and telling pictures apart."""
