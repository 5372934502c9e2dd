/*
 * watch.h
 *		Watching runs from another session: the functions behind the views, and notices.
 */
#ifndef RIVET_WATCH_H
#define RIVET_WATCH_H

#include "datatype/timestamp.h"

extern void watch_define_settings(void);

/*
 * For whoever waits for a job.  Sends a notice if rivet.progress_interval has passed since
 * *told_at, which starts as 0.  Returns how many milliseconds to sleep, at most `limit_ms`.
 */
extern long watch_tell_progress(const char *job, TimestampTz *told_at, long limit_ms);

#endif
