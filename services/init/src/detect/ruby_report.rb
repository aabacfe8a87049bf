# Writes a JUnit report for Minitest, test-unit and RSpec, which have none without an extra gem.
module RopewalkReport
  CASES = []
  def self.add(suite, name, skipped:, failed:)
    suite, name = [suite, name].map { |text| text.to_s.dump[1..-2].encode(xml: :attr) }
    result = failed ? "<failure/>" : skipped ? "<skipped/>" : ""
    CASES << "<testcase classname=#{suite} name=#{name}>#{result}</testcase>"
  end
  module MinitestHook
    def record(test)
      failed = !test.passed? && !test.skipped?
      RopewalkReport.add(test.klass, test.name, skipped: test.skipped?, failed: failed)
      super
    end
  end
  module TestUnitHook
    def run(result, *, **)
      known = result.faults.size
      super.tap do
        faults = result.faults.drop(known).map(&:label) - ["Notification"]
        failed = (faults - ["Omission", "Pending"]).any?
        RopewalkReport.add(self.class, local_name, skipped: faults.any?, failed: failed)
      end
    end
  end
  module RSpecHook
    def example_finished(test)
      status = test.execution_result.status
      RopewalkReport.add(test.file_path, test.full_description,
                         skipped: status == :pending, failed: status == :failed)
      super
    end
  end
  # The test runner is not loaded yet, so each hook is added once its class has been defined.
  hooks = { "Minitest::CompositeReporter" => MinitestHook,
            "Test::Unit::TestCase" => TestUnitHook, "RSpec::Core::Reporter" => RSpecHook }
  TracePoint.trace(:end) do |point|
    hook = hooks.delete(Module.instance_method(:name).bind(point.self).call)
    point.self.prepend(hook) if hook
  end
  pid = Process.pid
  report = "#{ENV["ROPEWALK_REPORTS"]}/ropewalk-junit-#{pid}.xml"
  at_exit do
    File.write(report, "<testsuite>#{CASES.join}</testsuite>") if Process.pid == pid && CASES.any?
  end
end
