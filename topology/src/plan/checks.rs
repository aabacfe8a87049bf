//! Reads a `[checks.NAME]` table.

use std::net::IpAddr;

use indexmap::IndexMap;
use toml::Spanned;

use super::toml_file::{CheckTable, Text};
use super::{Check, Expect, Plan, Service, SettingsError, SettingsFile};
use crate::{Grants, Host, Isolation, Pattern, RepoPath};

const MAX_RETRIES: i64 = 100;

impl SettingsFile {
    pub(super) fn check(
        &self,
        table: &CheckTable,
        services: &IndexMap<String, Service>,
    ) -> Result<Check, SettingsError> {
        let expect = table.expect.as_ref();
        if let Some(expect) = expect.filter(|expect| *expect.get_ref() == Expect::NoWorse)
            && table.junit.is_none()
        {
            let cause = "`no-worse` needs a JUnit report, to tell old failures from new ones";
            return Err(self.refuse(
                expect.span(),
                cause,
                "make the command write one, and name it in `junit`",
            ));
        }
        if let Some(only) = table.only.as_ref().filter(|_| table.junit.is_none()) {
            return Err(self.refuse(
                only.span(),
                "`only` needs a JUnit report, to know which tests have failed",
                "make `run` and `only` write one, and name it in `junit`",
            ));
        }
        Ok(Check {
            run: self.command(&table.run)?,
            expect: expect.map(|expect| *expect.get_ref()).unwrap_or_default(),
            written_by: table
                .written_by
                .as_ref()
                .map(|writer| writer.get_ref().as_str().into()),
            hidden: table
                .hidden
                .as_ref()
                .is_some_and(|hidden| *hidden.get_ref()),
            junit: table
                .junit
                .as_ref()
                .map(|typed| self.report_pattern(typed))
                .transpose()?,
            only: table
                .only
                .as_ref()
                .map(|only| self.command(only))
                .transpose()?,
            retries: table
                .retries
                .as_ref()
                .map_or(Ok(0), |typed| self.retries(typed))?,
            exclusive: table.exclusive,
            owner: None,
            item: None,
            services: self.listed_services(&table.services, services)?,
            sandbox: self.sandbox(&table.sandbox, Grants::default())?,
        })
    }

    /// Reads the `junit` pattern. Its spelling is normalized, because it is part of the evidence's
    /// input hash.
    fn report_pattern(&self, typed: &Text) -> Result<Pattern, SettingsError> {
        let normalised = self.path::<RepoPath>(typed)?.to_string();
        self.path(&Spanned::new(typed.span(), normalised))
    }

    fn retries(&self, typed: &Spanned<i64>) -> Result<u32, SettingsError> {
        match *typed.get_ref() {
            count @ 0..=MAX_RETRIES => Ok(count as u32),
            count => Err(self.refuse(
                typed.span(),
                format!("{count} is out of range"),
                "use 0 to 100",
            )),
        }
    }
}

impl Plan {
    /// Returns whether a check must never run at the same time as another exclusive check.
    pub fn is_exclusive(&self, check: &Check) -> bool {
        check
            .exclusive
            .unwrap_or_else(|| self.hosts_of(check).any(is_port_of_this_machine))
    }

    /// Returns whether a check could disturb other checks, or be disturbed by them. Only namespaces
    /// give a check ports of its own, and anything that it reaches over the network is shared.
    pub fn shares_resources(&self, check: &Check, isolation: Isolation) -> bool {
        isolation != Isolation::Namespaces || self.uses_network(check) || self.is_exclusive(check)
    }

    /// Returns whether a check is granted any host.
    pub(crate) fn uses_network(&self, check: &Check) -> bool {
        self.hosts_of(check).next().is_some()
    }

    fn hosts_of<'a>(&'a self, check: &'a Check) -> impl Iterator<Item = &'a Host> {
        self.sandbox.network.iter().chain(&check.sandbox.network)
    }
}

impl Check {
    /// Returns whether the check runs a test that the change is meant to add or to fix, so that the
    /// check may fail at base.
    pub(crate) fn is_new_test(&self) -> bool {
        self.expect == Expect::FailToPass || self.written_by.is_some()
    }
}

fn is_port_of_this_machine(host: &Host) -> bool {
    let is_local =
        host.name == "localhost" || host.name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    is_local && host.port.is_some()
}
