// A manual clock with an io_context, in a program that has no hooks.
#include "testing/asio_cases.hpp"

using on_manual_clock = asio_cases::context<knell::testing::manual_clock>;

#ifdef __linux__
TEST_CASE_METHOD(on_manual_clock, "a manual clock waits for a name lookup") { waits_for_a_lookup(); }
TEST_CASE_METHOD(on_manual_clock, "a manual clock waits for bytes that will be sent") {
  waits_for_unsent_bytes();
}
#endif
TEST_CASE_METHOD(on_manual_clock, "run_for returns where a handler stops the context") { returns_at_stop(); }
TEST_CASE_METHOD(on_manual_clock, "run_next moves a manual clock to what is due") { runs_to_the_next(); }

TEST_CASE_METHOD(on_manual_clock, "run_for ends with its span when each tick advances the clock") {
  ends_with_its_span([this](knell::duration span) { clock.advance(span); });
}
