// Throws through destructors, virtual calls, recursion and a second throw.

#include <functional>
#include <stdexcept>

#include "probe.h"

struct Guard {
    KEEP ~Guard() { probe(); AFTER(); }
};

struct Shape {
    virtual void draw(int n) = 0;
};

struct Broken : Shape {
    KEEP void draw(int n) override {
        Guard guard;
        if (n == 0) throw std::runtime_error("broken");
        draw(n - 1);
    }
};

KEEP void pass_on(Shape &shape) { shape.draw(2); AFTER(); }

KEEP void rethrow(Shape &shape) {
    try {
        pass_on(shape);
    } catch (const std::exception &) {
        probe();
        throw;
    }
}

KEEP void attempt(const std::function<void()> &action) {
    try {
        action();
    } catch (...) {
        probe();
    }
}

int main() {
    Broken shape;
    attempt([&] { rethrow(shape); });
    attempt([&] { pass_on(shape); });
    probe();
    return 0;
}
