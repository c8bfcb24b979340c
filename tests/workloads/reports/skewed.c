// A loop whose conditions are nearly always false, although a compiler would guess otherwise.

volatile unsigned limits[3] = {4990, 4995, 4998}, hits[3];

int main(void) {
    for (unsigned i = 0; i < 5000; i++) {
        if (i > limits[0])
            hits[0] += i;
        if (i > limits[1])
            hits[1] ^= i;
        if (i > limits[2])
            hits[2] -= i;
    }
    return 0;
}
