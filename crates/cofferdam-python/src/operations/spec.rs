//! Sandbox options by their long names. Only the library knows which there are.

use cofferdam::Spec;

use crate::arguments::Arguments;
use crate::event::Event;

pub fn take(arguments: &mut Arguments) -> Result<Spec, Event> {
    let mut spec = arguments.take::<String>("file")?.map_or(Ok(Spec::local()), Spec::from_file)?;
    for (option, values) in arguments.require::<Vec<(String, Vec<String>)>>("options")? {
        refuse_needless(&option, &values)?;
        values.iter().try_for_each(|value| spec.set(&option, value))?;
    }
    Ok(spec)
}

/// An option that takes one value keeps only the last of several, as `setup=[first, second]` must not.
fn refuse_needless(option: &str, values: &[String]) -> Result<(), Event> {
    // Among variables and labels, a later one may rightly hide an earlier.
    let ([_, .., last], false) = (values, option.starts_with("env") || option == "label") else {
        return Ok(());
    };
    let all = values.iter().try_fold(Spec::local(), |spec, value| spec.with(option, value))?;
    if all == Spec::local().with(option, last)? {
        return Err(Event::invalid(&format!("{option} takes one value"), "Give it one, and not a list."));
    }
    Ok(())
}
