//! The server's log: a line for each thing that happens, with its time.

use std::fmt::Display;

use time::OffsetDateTime;

#[derive(Clone, Copy)]
pub struct Log(pub fn(&str));

impl Log {
    pub fn line(self, text: impl Display) {
        let now = OffsetDateTime::now_utc();
        let ((year, month, day), (hour, minute, second)) = (now.to_calendar_date(), now.to_hms());
        // A build log has many lines, and a client chooses some of the words in it.
        let text = text.to_string().replace('\n', "\\n");
        self.0(&format!("{year}-{:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z {text}", month as u8));
    }

    pub fn about(self, who: impl Display, text: impl Display) {
        self.line(format_args!("{who}: {text}"));
    }
}
