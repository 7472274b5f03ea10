"""The control loop and its safety logic."""
