"""What the laws are attacked with. Every strategy draws plain JSON."""
