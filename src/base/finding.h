/*
 * finding.h
 *		What rivet_check() has found, as sources and sinks report it.
 *
 * `check` names the kind of finding: "rights".  Texts are sentences in the server's encoding.
 */
#ifndef RIVET_FINDING_H
#define RIVET_FINDING_H

typedef struct Finding
{
	const char *check;
	const char *status; /* "ok", "warning" or "error" */
	const char *detail;
	const char *remedy; /* or NULL */
	const char *server; /* if it is about a server, and not the table and target in hand */
} Finding;

/* Gets each finding.  Notices and warnings become findings too, from this call on. */
extern void finding_listen(void (*receive)(const Finding *finding));

extern void finding_ok(const char *check, const char *format, ...) pg_attribute_printf(2, 3);
extern void finding_warn(const char *check, const char *detail, const char *remedy);

/* The error's SQLSTATE can make it one of credentials, rights or reachability. */
extern Finding finding_of_error(const char *check, const ErrorData *error);
extern void finding_fail(const char *check, const ErrorData *error);

/*
 * Makes the call in a subtransaction, and returns whether it passed.  Its error is a finding; so is
 * `passed`, which may be NULL, if it has none.
 */
extern bool finding_try(const char *check, void (*call)(void *), void *argument,
						const char *passed);

/* The same for what all tables on a server share.  It is tried once for each text `passed`. */
extern bool finding_try_once(const char *server, const char *check, void (*call)(void *),
							 void *argument, const char *passed);

#endif
