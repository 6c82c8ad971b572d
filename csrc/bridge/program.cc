#include "bridge/program.h"

#include <algorithm>

namespace xlaplug::bridge {
namespace {

using Rows = std::vector<std::vector<sdk::Array>>;

// The longest time for which Ctrl-C may go unnoticed.
constexpr std::chrono::milliseconds kSignalInterval(20);

// A call whose results are a future. Python owns it, so it is always used with the GIL held.
class PendingCall {
 public:
  PendingCall(std::shared_ptr<const Arrays> arrays, Rows arguments, Rows results, sdk::Event done)
      : arrays_(std::move(arrays)),
        arguments_(std::move(arguments)),
        results_(std::move(results)),
        done_(std::move(done)) {}
  PendingCall(const PendingCall&) = delete;

  ~PendingCall() {
    if (done_.IsReady() || IsClosed()) return;
    Finish(sdk::Error(PJRT_Error_Code_CANCELLED,
                      "The backend dropped a call's future without giving it a result."));
  }

  // `collect` returns the results of all devices in one tuple, or raises the call's exception.
  void Complete(const Object& collect) {
    Finish(sdk::Event::OutcomeOf([&] {
      const Object values = collect();
      size_t next = 0;
      for (const auto& row : results_) {
        for (const sdk::Array& result : row) arrays_->Fill(result, values[next++]);
      }
    }));
  }

 private:
  void Finish(const sdk::Event::Outcome& outcome) {
    // The memory is released first, so that the next call can donate it without a copy.
    arguments_.clear();
    results_.clear();
    const GilReleased released;
    done_.Finish(outcome);
  }

  std::shared_ptr<const Arrays> arrays_;
  Rows arguments_;
  Rows results_;
  sdk::Event done_;
};

sdk::ProgramDetails ReadDetails(const Object& loaded) {
  sdk::ProgramDetails details;
  details.name = loaded.Attribute("name").Bytes();
  details.parameters = loaded.Attribute("parameters").Each(&Object::Shape);
  for (int64_t index : loaded.Attribute("donated").Each(&Object::Integer)) {
    details.donated.push_back(index);
  }
  details.parameter_shardings = loaded.Attribute("parameter_shardings").Each(&Object::Bytes);
  details.result_shardings = loaded.Attribute("result_shardings").Each(&Object::Bytes);
  details.optimized_hlo = loaded.Attribute("optimized_hlo").Bytes();
  details.code_bytes = loaded.Attribute("code_bytes").Integer();
  details.temporary_bytes = loaded.Attribute("temporary_bytes").Integer();
  const Object costs = loaded.Attribute("costs");
  for (size_t i = 0; i < costs.size(); ++i)
    details.costs[costs[i][0].Bytes()] = costs[i][1].Float();
  return details;
}

class Program : public sdk::Program {
 public:
  Program(const Object& loaded, std::shared_ptr<const Arrays> arrays)
      : loaded_(loaded.Shared()),
        run_(loaded.Attribute("run").Shared()),
        arrays_(std::move(arrays)),
        results_(loaded.Attribute("results").Each(&Object::Shape)),
        is_donated_(loaded.Attribute("parameters").size()),
        runs_each_device_(loaded.Attribute("runs_each_device").Integer() != 0) {
    for (int64_t i : loaded.Attribute("donated").Each(&Object::Integer)) is_donated_.at(i) = true;
  }

  size_t ResultCount() const override { return results_.size(); }
  std::vector<sdk::Shape> ResultShapes() const override { return results_; }

  sdk::ProgramDetails DescribeProgram() const override {
    const Gil gil;
    return ReadDetails(Object::Borrow(loaded_.get()));
  }

  std::string SerializeProgram() const override {
    const Gil gil;
    return Object::Borrow(loaded_.get()).Attribute("serialize")().Bytes();
  }

  // The work that this waits for may need the GIL, which the host may hold.
  void AwaitArgument(const sdk::Event& ready) override {
    while (!ready.IsReady()) {
      const Gil gil;
      if (python.PyErr_CheckSignals() != 0) ThrowPythonError();
      const GilReleased released;
      ready.WaitFor(kSignalInterval);
    }
    ready.Await();
  }

  Rows ExecuteOnAll(sdk::ProgramCall& call) override {
    if (!runs_each_device_ || call.devices.size() == 1) return Run(call);
    Rows rows;
    for (size_t i = 0; i < call.devices.size(); ++i) {
      sdk::ProgramCall alone = {{call.devices[i]}, {std::move(call.arguments[i])}};
      rows.push_back(std::move(Run(alone).front()));
      call.finished = call.finished.And(alone.finished);
    }
    return rows;
  }

 private:
  Rows Run(sdk::ProgramCall& call) const {
    const Gil gil;
    const Object returned = Object::Borrow(run_.get()).CallWith(Arguments(call));
    const bool is_pending = returned[0].Integer() != 0;
    const Object values = returned[1];
    if (is_pending) call.finished = sdk::Event::Pending();
    Rows rows(call.devices.size());
    size_t next = 0;
    for (std::vector<sdk::Array>& row : rows) {
      row.reserve(results_.size());
      for (const sdk::Shape& shape : results_) {
        row.push_back(
            {shape, is_pending ? arrays_->Reserve(shape) : arrays_->Result(values[next++], shape),
             call.finished});
      }
    }
    if (is_pending) WhenDone(values, call, rows);
    return rows;
  }

  // Returns the devices, and then the arguments of each device in turn.
  Object Arguments(const sdk::ProgramCall& call) const {
    Object tuple(python.PyTuple_New(1 + call.devices.size() * is_donated_.size()));
    Py_ssize_t next = 0;
    python.PyTuple_SetItem(tuple.get(), next++, ToPython(call.devices).release());
    for (const std::vector<sdk::Array>& row : call.arguments) {
      for (size_t i = 0; i < row.size(); ++i) {
        python.PyTuple_SetItem(tuple.get(), next++,
                               arrays_->Argument(row[i], is_donated_[i]).release());
      }
    }
    return tuple;
  }

  void WhenDone(const Object& subscribe, const sdk::ProgramCall& call, const Rows& results) const {
    auto pending = std::make_shared<PendingCall>(arrays_, call.arguments, results, call.finished);
    subscribe(NewFunction([pending](const Object& arguments) {
      pending->Complete(arguments[0]);
      return Tuple();
    }));
  }

  SharedObject loaded_;
  SharedObject run_;
  std::shared_ptr<const Arrays> arrays_;
  std::vector<sdk::Shape> results_;
  std::vector<bool> is_donated_;
  bool runs_each_device_;
};

}  // namespace

std::unique_ptr<sdk::Program> NewProgram(const Object& loaded,
                                         std::shared_ptr<const Arrays> arrays) {
  return std::make_unique<Program>(loaded, std::move(arrays));
}

}  // namespace xlaplug::bridge
