/*
 * foreign.h
 *		Whether a source's rows are on other servers.
 */
#ifndef RIVET_POSTGRES_FOREIGN_H
#define RIVET_POSTGRES_FOREIGN_H

/* Whether the SELECT names a foreign table, be it through a view or as a partition. */
extern bool foreign_is_read_by(const char *sql);

#endif
