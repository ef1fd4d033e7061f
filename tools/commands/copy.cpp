// `copy`: the library's copy_to(), with a question and a progress bar.
#include <array>

#include <knell/detail/copy/copy.hpp>
#include <knell/store/memory.hpp>

#include "commands/commands.hpp"
#include "commands/topic.hpp"
#include "output.hpp"
#include "times.hpp"

namespace tool {

exit_code copy(const request& asked) {
  constexpr std::array stages{"Reading the source",    "Comparing the target",
                              "Watching for a worker", "Copying",
                              "Verifying the source",  "Verifying the target"};
  if (asked.target.empty())
    throw failure(exit_code::bad_input, "name the target with --to or KNELL_TARGET_STORE");
  const knell::duration watch_for = read_span("--watch-for", asked.watch_for);
  topic source(asked, asked.dry_run ? purpose::looking : purpose::copying);
  const std::unique_ptr<database> target = database_at(asked.target, asked.connection);
  progress bar;
  const auto show_progress = [&](const knell::copy_progress& now) {
    bar.show(stages.at(static_cast<std::size_t>(now.at)), now.done, now.total);
  };

  // Until the answer is yes, a target that does not exist is not made, and an empty store stands in for it.
  knell::detail::topic_copier copier(source.at, show_progress);
  const knell::copy_result plan = copier.plan(
      *(target->has_schema() ? target->open(purpose::looking) : std::make_unique<knell::memory_store>()));
  bar.clear();
  const std::string there =
      plan.copied < plan.records
          ? " The other " + std::to_string(plan.records - plan.copied) + " are there already."
          : "";
  const json outcome{{"records", plan.records}, {"copied", plan.copied}, {"dry_run", asked.dry_run}};
  if (asked.dry_run) {
    print_result(asked, outcome, "Dry run: " + counted(plan.copied, "record") + " would be copied." + there);
    return exit_code::done;
  }
  if (plan.copied > 0) {
    confirm(asked, "Copy " + counted(plan.copied, "record") + " of the topic " +
                       knell::detail::in_quotes(source.at.place.topic) +
                       "? Every instance that uses it must have been stopped.");
  }
  try {
    copier.watch(watch_for);
  } catch (const knell::store_error& error) {
    // A source that is full or read-only can still be copied. One that is locked is in use.
    if (error.fault() == knell::store_fault::busy) throw;
    bar.clear();
    tell(std::string("Not checked for an idle worker, since that takes a write to the source: ") +
         error.what());
  }
  copier.carry_out(*target->open(purpose::creating));
  bar.clear();
  print_result(
      asked, outcome,
      "Copied " + counted(plan.copied, "record") + '.' + there +
          " The two stores agree. Start no worker on the old one again, or effects would run twice.");
  return exit_code::done;
}

}  // namespace tool
