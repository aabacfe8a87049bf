//! The registers in which a traced thread passes a system call to the kernel.

use std::io;

use rustix::process::Pid;

use super::sys;

/// The positions of registers in the kernel's `user_regs_struct`.
#[cfg(target_arch = "x86_64")]
mod layout {
    pub const COUNT: usize = 27;
    pub const ARGUMENTS: [usize; 6] = [14, 13, 12, 7, 9, 8];
    pub const RESULT: usize = 10;
    /// The register from which the instruction takes the number of the call.
    pub const NUMBER: usize = 10;
    pub const INSTRUCTION_POINTER: usize = 16;
    pub const INSTRUCTION_BYTES: u64 = 2;
    /// The kernel's own copy of the number, which decides the call that is made.
    pub const PENDING_NUMBER: usize = 15;
}

#[cfg(target_arch = "aarch64")]
mod layout {
    pub const COUNT: usize = 34;
    pub const ARGUMENTS: [usize; 6] = [0, 1, 2, 3, 4, 5];
    pub const RESULT: usize = 0;
    pub const NUMBER: usize = 8;
    pub const INSTRUCTION_POINTER: usize = 32;
    pub const INSTRUCTION_BYTES: u64 = 4;
}

/// Names the general registers in a request to ptrace.
const NT_PRSTATUS: usize = 1;

/// A copy of a stopped thread's general registers.
#[derive(Clone)]
pub struct Registers([u64; layout::COUNT]);

impl Registers {
    pub fn read(thread: Pid) -> io::Result<Self> {
        let mut registers = [0; layout::COUNT];
        sys::read_registers(thread, NT_PRSTATUS, &mut registers)?;
        Ok(Self(registers))
    }

    pub fn write(&self, thread: Pid) -> io::Result<()> {
        sys::write_registers(thread, NT_PRSTATUS, &self.0)
    }

    /// Returns what a finished call has returned. An error is a negated `errno`.
    pub fn result(&self) -> i64 {
        self.0[layout::RESULT] as i64
    }

    pub fn arguments(&self) -> [u64; 6] {
        layout::ARGUMENTS.map(|register| self.0[register])
    }

    pub fn set_arguments(&mut self, arguments: [u64; 6]) {
        for (register, value) in layout::ARGUMENTS.into_iter().zip(arguments) {
            self.0[register] = value;
        }
    }

    /// Puts back the arguments of a finished call, because programs rely on finding them unchanged.
    pub fn restore_arguments(&mut self, arguments: [u64; 6]) {
        let result = self.0[layout::RESULT];
        self.set_arguments(arguments);
        self.0[layout::RESULT] = result;
    }

    /// Makes a thread that has stopped before a call make another call in its place.
    pub fn replace_call(mut self, thread: Pid, number: u64, arguments: [u64; 6]) -> io::Result<()> {
        self.set_arguments(arguments);
        #[cfg(target_arch = "x86_64")]
        {
            self.0[layout::PENDING_NUMBER] = number;
        }
        #[cfg(target_arch = "aarch64")]
        {
            const NT_ARM_SYSTEM_CALL: usize = 0x404;
            sys::write_registers(thread, NT_ARM_SYSTEM_CALL, &[number as u32])?;
        }
        self.write(thread)
    }

    /// Makes the thread execute the call again, before which these registers were read.
    pub fn repeat_call(mut self, thread: Pid, number: u64) -> io::Result<()> {
        self.0[layout::INSTRUCTION_POINTER] -= layout::INSTRUCTION_BYTES;
        self.0[layout::NUMBER] = number;
        self.write(thread)
    }
}
