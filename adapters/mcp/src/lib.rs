//! Client and server transports for the Model Context Protocol.
