package shop;

/** Travels as JSON. */
public record Order(int id, String item) {}
