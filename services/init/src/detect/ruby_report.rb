# Writes a JUnit report for Minitest, test-unit and RSpec, which have none without an extra gem.
cases, pid = [], Process.pid
add = lambda do |suite, name, skipped, failed|
  suite, name = [suite, name].map { |text| text.to_s.dump[1..-2].encode(xml: :attr) }
  result = failed ? "<failure/>" : skipped ? "<skipped/>" : ""
  cases << "<testcase classname=#{suite} name=#{name}>#{result}</testcase>"
end
hooks = {
  "Minitest::CompositeReporter" => Module.new { define_method(:record) { |test|
    add.(test.klass, test.name, test.skipped?, !test.passed? && !test.skipped?)
    super(test) } },
  "Test::Unit::TestCase" => Module.new { define_method(:run) { |result, *rest, **options, &block|
    known = result.faults.size
    super(result, *rest, **options, &block).tap {
      faults = result.faults.drop(known).map(&:label) - ["Notification"]
      add.(self.class, local_name, faults.any?, (faults - ["Omission", "Pending"]).any?) } } },
  "RSpec::Core::Reporter" => Module.new { define_method(:example_finished) { |test|
    status = test.execution_result.status
    add.(test.file_path, test.full_description, status == :pending, status == :failed)
    super(test) } },
}
TracePoint.trace(:end) do |point|
  hook = hooks.delete(Module.instance_method(:name).bind(point.self).call)
  point.self.prepend(hook) if hook
end
report = "#{ENV["ROPEWALK_REPORTS"]}/ropewalk-junit-#{pid}.xml"
at_exit do
  File.write(report, "<testsuite>#{cases.join}</testsuite>") if Process.pid == pid && cases.any?
end
