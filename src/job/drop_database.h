/*
 * drop_database.h
 *		Keeping the launcher's workers out of the way of DROP DATABASE.
 */
#ifndef RIVET_DROP_DATABASE_H
#define RIVET_DROP_DATABASE_H

/* While the library is being preloaded. */
extern void drop_database_install_hook(void);

#endif
