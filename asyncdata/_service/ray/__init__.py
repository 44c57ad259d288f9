"""Several machines. Ray schedules, carries and notices losses; this decides what to do about them."""
